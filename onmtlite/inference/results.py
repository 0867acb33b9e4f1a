"""What translating one line gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from onmtlite.vocab import SPECIALS, UNK


@dataclass
class Output:
    text: str = ""
    tokens: list[str] = field(default_factory=list)
    log_prob: float = 0.0
    scored_tokens: int = 0  # that `log_prob` covers, </s> included
    score: float = 0.0  # with the length and coverage penalties
    was_cut: bool = False
    fills_source: bool = False  # CTC, which took part in the search, had no position left for more
    attention: np.ndarray | None = None  # [tokens, S], if asked for
    alignment: np.ndarray | None = None  # likewise, from the layer and heads that give alignments

    @property
    def aligned_to(self) -> list[int]:
        """Each token's source position."""
        return [] if self.alignment is None else self.alignment.argmax(axis=1).tolist()

    def replace_unknown(self, source: Sequence[str], table: Mapping[str, str]) -> None:
        """By the most attended source word or its entry, whose words all take over the link."""
        assert self.attention is not None and self.alignment is not None
        pieces = [[token] for token in self.tokens]
        for place, token in enumerate(self.tokens):
            if token == SPECIALS[UNK]:
                word = source[self.attention[place].argmax()]
                pieces[place] = table[word].split() if word in table else [word]
        places = [place for place, words in enumerate(pieces) for _ in words]
        self.tokens = [word for words in pieces for word in words]
        self.attention, self.alignment = self.attention[places], self.alignment[places]

    @property
    def links(self) -> list[tuple[int, int]]:
        """Source and output positions, sorted."""
        return sorted((i, j) for j, i in enumerate(self.aligned_to))

    @property
    def written_links(self) -> str:
        return " ".join(f"{i}-{j}" for i, j in self.links)


@dataclass
class Result:
    source: list[str]  # its tokens without features, or its path
    outputs: list[Output]  # always `n_best`, best first
    gold: Output | None = None  # the reference, with the model's score for it
    unknown_in_source: int = 0
    fits: bool = True  # in memory; if not, its outputs are empty
    picture: np.ndarray | None = None  # [C, H, W] of an image or spectrogram, if attention is asked for
    picture_rows: int = 1  # the rows of positions that the model cuts it into
