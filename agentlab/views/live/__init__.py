"""Progress while a caller waits for a run."""
