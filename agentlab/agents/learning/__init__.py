"""Choosing a label from examples."""
