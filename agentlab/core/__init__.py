"""Steps, the record and the loop that runs them. Standard library only."""
