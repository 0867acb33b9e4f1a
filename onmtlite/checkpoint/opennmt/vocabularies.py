"""OpenNMT-py's vocabularies, and where their tokens go in ours."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from onmtlite.io.container import Header
from onmtlite.vocab import SPECIALS, START_TOKEN, UNKNOWN_TOKEN, Vocab


@dataclass(frozen=True)
class OldVocabularies:
    """Tokens by their old ids. Each side has its words' list, then one for each feature."""

    src: list[list[str]]
    tgt: list[list[str]]
    start_token: str = START_TOKEN
    source_limit: int | None = None  # up to 2.3, translation cut sources as preprocessing had

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self:
        if isinstance(stored["src"], list):  # 3.x
            features = stored.get("src_feats") or []
            features = features.values() if isinstance(features, dict) else features  # named, in 3.0
            start = stored.get("decoder_start_token", START_TOKEN)
            return cls([stored["src"], *features], [stored["tgt"]], start)
        src, tgt = ([field for _, field in stored[side].fields] for side in ("src", "tgt"))
        _, _, keywords, _ = src[0].tokenize.state  # of a functools.partial
        return cls(
            [field.vocab.itos for field in src],
            [field.vocab.itos for field in tgt],
            source_limit=keywords.get("truncate"),
        )

    def obstacles(self) -> list[str]:
        found = ["target features"] if len(self.tgt) > 1 else []
        if self.start_token != START_TOKEN:
            found.append(f"-decoder_start_token '{self.start_token}'")
        missing = {*SPECIALS} - {*self.tgt[0]}
        if missing or any(UNKNOWN_TOKEN not in tokens for tokens in self.src):
            found.append(f"-default_specials without {' '.join(sorted(missing)) or UNKNOWN_TOKEN}")
        for tokens in (*self.src, *self.tgt):
            if not all(isinstance(token, str) for token in tokens):
                raise TypeError("a token is not text")
            found += [f"the repeated token {token}" for token, n in Counter(tokens).most_common(1) if n > 1]
        return found

    def to_header(self) -> Header:
        """As the lexicon of checkpoint format 1."""
        return {
            name: {
                "lower": False,  # OpenNMT-py accepted -lower, but never applied it
                "sentencepiece": None,
                "words": Vocab(words).words,
                "features": [Vocab(values).words for values in features],
            }
            for name, (words, *features) in (("src", self.src), ("tgt", self.tgt))
        }


def by_new_ids(rows: Tensor, tokens: list[str]) -> Tensor:
    """Reorder one row for each old token. A special token that a source lacked gets the row of <unk>."""
    if len(rows) != len(tokens):
        raise ValueError(f"{len(tokens)} tokens have {len(rows)} vectors")
    old_ids = {token: index for index, token in enumerate(tokens)}
    return rows[[old_ids.get(token, old_ids[UNKNOWN_TOKEN]) for token in Vocab(tokens).tokens]]
