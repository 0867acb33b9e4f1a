"""Checkpoints: one self-contained file for each saved step."""
