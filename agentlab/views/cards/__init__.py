"""A record as HTML or plain text, for a cell's output and for exported pages."""
