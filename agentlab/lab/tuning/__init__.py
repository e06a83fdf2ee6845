"""`tune`: better examples, instructions and models, proven on rows that the search never saw."""
