"""Paths and URLs, lines of text, and the file format that stored things share."""
