"""Building blocks that encoders, decoders and generators share."""
