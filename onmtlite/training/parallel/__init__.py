"""Training in several processes: starting them, watching them, and what they do together."""
