"""How large vocabularies may be."""

from pydantic import Field

from onmtlite.options import Options


class VocabSizeOptions(Options):
    """Vocabulary sizes."""

    src_vocab_size: int = Field(50000, gt=0, description="Most source tokens, besides the four special ones.")
    tgt_vocab_size: int = Field(50000, gt=0, description="Most target tokens, besides the four special ones.")
    src_words_min_frequency: int = Field(0, ge=0, description="Leave out rarer source tokens.")
    tgt_words_min_frequency: int = Field(0, ge=0, description="Leave out rarer target tokens.")
    vocab_size_multiple: int = Field(
        1, gt=0, le=1024, description="Fill vocabularies up to a multiple of this."
    )
