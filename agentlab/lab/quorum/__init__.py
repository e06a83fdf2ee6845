"""Quorums under other settings."""
