"""Many trials of a pattern on a virtual clock."""
