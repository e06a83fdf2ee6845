"""The explorer, the chat and the view of a background run."""
