"""What `-transforms` does to the tokens of a line."""
