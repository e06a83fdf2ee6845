"""Comparing a run with its rerun."""
