"""Tokenizers in the files of transformers: reading them into a lexicon, and writing them back."""

from onmtlite.data.pretrained_tokenizers.reading import TOKENIZER_FILES, load_lexicon, read_tokenizer
from onmtlite.data.pretrained_tokenizers.writing import write_tokenizer

__all__ = ["TOKENIZER_FILES", "load_lexicon", "read_tokenizer", "write_tokenizer"]
