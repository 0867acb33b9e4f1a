"""Training straight from text files, as a `data:` block names them."""
