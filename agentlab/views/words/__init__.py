"""The words, colours and marks that all views share."""
