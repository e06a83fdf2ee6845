"""Scoring patterns on a table of cases."""
