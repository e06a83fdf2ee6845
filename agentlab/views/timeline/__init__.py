"""The timeline plot."""
