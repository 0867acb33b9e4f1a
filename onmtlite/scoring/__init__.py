"""Judging outputs against references."""
