"""Search knows ids and scores, never models or text."""
