"""The network: embeddings, encoder, decoder and generator. Nothing here opens a file."""
