"""What happened: calls, their marks and timing, values as text, secrets and storage. Standard library only."""
