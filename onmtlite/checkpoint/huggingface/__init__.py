"""Models of transformers and adapters of PEFT, read as checkpoints and written from them."""
