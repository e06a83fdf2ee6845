"""Agents, their tools and prompts, and reading a model's decision."""
