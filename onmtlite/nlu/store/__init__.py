"""Model files: what is in them, where they are, and whether they are up to date."""
