"""The models behind the trainable components. Those of the default pipeline need no torch."""
