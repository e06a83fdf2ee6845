"""Measuring a router and trying it out."""
