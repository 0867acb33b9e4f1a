"""Tokenizers in the files of transformers: reading them into a lexicon, and writing them back."""
