"""Injected errors, hangs, latency and outages."""
