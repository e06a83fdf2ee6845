"""Two runs side by side: the graph with its changes marked, and the changed words."""
