"""Fault injection, simulation and evaluation."""
