"""Images, PDFs and text files as a step's input."""
