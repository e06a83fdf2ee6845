"""Finding the best team for the money."""
