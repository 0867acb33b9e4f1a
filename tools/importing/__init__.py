"""Training and decoding with real OpenNMT-py releases, to check what importing makes of their models."""
