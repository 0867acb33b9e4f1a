"""Judging outputs against references, and reporting the result."""
