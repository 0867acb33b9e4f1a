"""Training: one run from options to checkpoints."""
