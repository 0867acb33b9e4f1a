"""Word vectors as text: GloVe's format, or word2vec's and fastText's, which add a header line."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from onmtlite.errors import UserError
from onmtlite.io.files import open_output, read_lines
from onmtlite.vocab import Vocab

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WordVectors:
    path: str
    width: int
    by_word: dict[str, np.ndarray]

    def table(self, vocab: Vocab, side: str) -> np.ndarray:
        """[V, width] in the vocabulary's order, with zero rows for missing words. Logs the coverage."""
        missing = [word for word in vocab.words if word not in self.by_word]
        found = len(vocab.words) - len(missing)
        if not found:
            raise UserError(
                f"{self.path} has a vector for none of the {side} tokens; check case and subwords."
            )
        examples = f" The first without: {' '.join(missing[:10])}" if missing else ""
        share = found / len(vocab.words)
        logger.info(f"{side}: {self.path} has {found} of {len(vocab.words)} tokens ({share:.1%}).{examples}")
        nothing = np.zeros(self.width, np.float32)
        return np.stack([self.by_word.get(token, nothing) for token in vocab.tokens])


def read_word_vectors(
    path: str, vocabs: Iterable[Vocab], skip_lines: int = 0, encoding: str | None = None
) -> WordVectors:
    """Keeps the vocabularies' words only, so the file may be larger than memory."""
    wanted = {token for vocab in vocabs for token in vocab.tokens}
    by_word: dict[str, np.ndarray] = {}
    width = 0
    for number, line in islice(enumerate(read_lines(path, encoding), 1), skip_lines, None):
        fields = list(filter(None, line.replace("\t", " ").split(" ")))  # a word may hold other spaces
        if not fields:
            continue
        if not width:
            if len(fields) == 2 and all(field.isdecimal() for field in fields):
                width = int(fields[1])
                continue
            if len(fields) == 1 or not _is_number(fields[-1]):
                raise UserError(
                    f"{path}:{number}: expected a word and its numbers, with spaces between them and decimal "
                    "points. If this is a title, remove it."
                )
            width = len(fields) - 1
        word = " ".join(fields[:-width])  # a few of GloVe's words hold a space
        problem = UserError(f"{path}:{number}: expected a word and {width} numbers.")
        if not word or (len(fields) > width + 1 and _is_number(fields[-width - 1])):
            raise problem
        if word in wanted and word not in by_word:
            if not all(map(_is_number, fields[-width:])):
                raise problem
            by_word[word] = np.array(fields[-width:], np.float32)
    return WordVectors(path, width, by_word)


def write_word_vectors(path: str, vocab: Vocab, table: np.ndarray) -> None:
    with open_output(path) as stream:
        for token, vector in zip(vocab.tokens, table, strict=True):
            stream.write(f"{token} {' '.join(map(str, vector))}\n".encode())


def _is_number(field: str) -> bool:
    try:
        return abs(float(field)) < 1e38
    except ValueError:
        return False
