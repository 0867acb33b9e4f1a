"""Using a trained model: lines in, lines out."""
