"""The models behind the trainable components. Those that the default pipeline parses with need no torch."""
