"""The explorer, the chat and the view of a background run. Their browser's side is in `front`."""
