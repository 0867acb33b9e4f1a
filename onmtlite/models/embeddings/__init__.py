"""Built-in embeddings. The registry imports every module in this folder."""
