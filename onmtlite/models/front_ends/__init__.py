"""Built-in front ends, which take the place of source embeddings for images and audio."""
