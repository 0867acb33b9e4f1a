"""Reading the checkpoints of OpenNMT-py 1 to 3. docs/old-checkpoints.md says what converts."""
