"""Prepared data on disk: `PREFIX.vocab.pt`, and the folder `PREFIX.shards` with its manifest."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Self

import numpy as np

from onmtlite.data.lexicon import Example, Lexicon
from onmtlite.data.media import FolderOptions
from onmtlite.data.media.source import MediaSource
from onmtlite.data.shards import SIDES, Sequences, Shard, count_into, counted_tokens
from onmtlite.errors import BadLine, UserError
from onmtlite.io.container import (
    Damaged,
    Format,
    Header,
    checksum,
    checksum_differs,
    intact,
    json_with_checksum,
)
from onmtlite.io.storage import is_file, local_path, paths_starting, read_all, redacted
from onmtlite.options import Config

PREPARED_DATA = Format("prepared data", 2)
MANIFEST = "manifest.json"


def vocab_path(prefix: str) -> str:
    return f"{prefix}.vocab.pt"


def shards_folder(prefix: str) -> str:
    return f"{prefix}.shards"


def write_manifest(folder: Path, manifest: Header, tokens: list[str]) -> None:
    """Last, as it holds the other files' checksums. The tokens are text, so URLs stay whole."""
    checksums = {path.name: _file_checksum(path) for path in sorted(folder.iterdir())}
    header = PREPARED_DATA.stamp(redacted(manifest) | {"checksums": checksums, "tokens": tokens})
    (folder / MANIFEST).write_bytes(json_with_checksum(header).encode())


def _file_checksum(path: str | Path) -> str:
    """Read in blocks, since a memory map would make the whole file resident."""
    with open(path, "rb") as stream:
        return checksum(*(checksum(block).encode() for block in iter(partial(stream.read, 1 << 18), b"")))


def _damaged(path: str) -> Damaged:
    return Damaged(f"{path} is damaged: its checksum differs. Run preprocess again with -overwrite.")


def read_manifest(prefix: str) -> Header:
    path = f"{shards_folder(prefix)}/{MANIFEST}"
    if not is_file(path):
        if old := sorted(name for name in paths_starting(f"{prefix}.train") if name.endswith(".pt")):
            raise UserError(f"{old[0]} is OpenNMT-py's format; run preprocess again, with -overwrite.")
        raise UserError(
            f"There is no prepared data at {prefix} (no {path}). Run preprocess first, with "
            f"-save_data {prefix} or with the same -config."
        )
    with intact(path):
        manifest = json.loads(content := read_all(path))
    PREPARED_DATA.check(path, manifest)
    if checksum_differs(manifest, content):
        raise _damaged(path)
    return manifest


class Dataset:
    """The examples of one split, numbered across its shards.

    Shards index a table of every token seen, so the same data serves any vocabulary.
    """

    def __init__(self, shards: Sequence[Shard], tokens: Sequence[str], lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._shards = shards
        self._tokens = tokens
        self._starts = np.cumsum([0, *(shard.info.examples for shard in shards)])
        self.has_links = all("links" in shard.info.tokens for shard in shards)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def under(self, lexicon: Lexicon) -> Self:
        return type(self)(self._shards, self._tokens, lexicon)

    def longest(self, side: str, sample: int) -> int:
        """Among evenly spaced examples."""
        return int(self.lengths(side, np.arange(0, len(self), len(self) // sample + 1)).max())

    def token_counts(self) -> dict[str, Counter[str]]:
        def count(side: str) -> np.ndarray:
            return reduce(count_into, (shard.all_ids(side) for shard in self._shards), np.zeros(0, np.int64))

        return {side: counted_tokens(count(side), self._tokens) for side in SIDES}

    @property
    def size(self) -> list[int]:
        """Examples and tokens of each side, which tell one corpus from another."""
        return [len(self), *(sum(shard.info.tokens[side] for shard in self._shards) for side in SIDES)]

    def examples_of(self, corpus: str) -> np.ndarray:
        """The numbers of those with this name in -train_ids."""
        names = [shard.info.corpus for shard in self._shards]
        if corpus not in names:
            known = ", ".join(dict.fromkeys(filter(None, names))) or "none"
            raise UserError(f"-data_ids {corpus} is not among preprocess's -train_ids ({known}).")
        owners = [owner for owner, name in enumerate(names) if name == corpus]
        return np.concatenate([np.arange(*self._starts[owner : owner + 2]) for owner in owners])

    def by_corpus(self) -> dict[str, Self]:
        """Its parts, by their names."""
        parts: dict[str, list[Shard]] = {}
        for shard in self._shards:
            parts.setdefault(shard.info.corpus or "", []).append(shard)
        return {name: type(self)(shards, self._tokens, self.lexicon) for name, shards in parts.items()}

    def lengths(self, side: str, examples: np.ndarray) -> np.ndarray:
        lengths = np.empty(len(examples), np.int64)
        owners = self._starts.searchsorted(examples, "right") - 1
        for owner, shard in enumerate(self._shards):
            owned = owners == owner
            lengths[owned] = shard.lengths(side, examples[owned] - self._starts[owner])
        return lengths

    def sequences(self, side: str, examples: np.ndarray) -> Sequences:
        """The examples' tokens, as rows of the table of all tokens."""
        owners = self._starts.searchsorted(examples, "right") - 1
        parts = [
            self._shards[owner].sequences(side, examples[owners == owner] - self._starts[owner])
            for owner in np.unique(owners)
        ]
        return Sequences.joined(parts).reordered(owners.argsort(kind="stable").argsort())

    @cached_property
    def vocabulary_ids(self) -> dict[str, np.ndarray]:
        """For plain text: each side's id of every row of that table."""
        return {side: np.array(getattr(self.lexicon, side).vocab.encode(self._tokens)) for side in SIDES}

    def __getitem__(self, example: int) -> Example:
        shard, local = self._locate(example)
        links = shard.ids("links", local).reshape(-1, 2).astype(np.int64) if self.has_links else None
        try:
            return self.lexicon.example(
                self._tokens_of(shard, "src", local), self._tokens_of(shard, "tgt", local), links
            )
        except BadLine as problem:
            raise problem.at(self.place(example)) from None

    def text(self, side: str, example: int) -> str:
        """The example as raw text, words outside the vocabulary included."""
        shard, local = self._locate(example)
        tokenizer = self.lexicon.src.tokenizer if side == "src" else self.lexicon.tgt.tokenizer
        return tokenizer.decode(self._tokens_of(shard, side, local))

    def unknown_percentage(self, side: str, sample: int) -> float:
        """Of a text side's tokens, in evenly spaced examples."""
        text, located = (
            getattr(self.lexicon, side),
            map(self._locate, range(0, len(self), len(self) // sample + 1)),
        )
        words = [word for shard, local in located for word in text.words(self._tokens_of(shard, side, local))]
        return 100 * text.vocab.encode(words).count(text.vocab.specials.unk) / len(words)

    def place(self, example: int) -> str:
        """The file and line that the example came from."""
        shard, local = self._locate(example)
        return f"{shard.info.files[0]}:{shard.line_numbers[local]}"

    def _tokens_of(self, shard: Shard, side: str, local: int) -> list[str]:
        return [self._tokens[index] for index in shard.ids(side, local).tolist()]

    def _locate(self, example: int) -> tuple[Shard, int]:
        owner = int(self._starts.searchsorted(example, "right")) - 1
        return self._shards[owner], example - self._starts[owner]


@dataclass(frozen=True)
class Examples:
    """Some of a data set's examples, such as a batch."""

    dataset: Dataset
    numbers: np.ndarray
    timestamp_seed: int | None = None  # if training is to join these clips, and give them timestamps

    def __len__(self) -> int:
        return len(self.numbers)

    def lengths(self, side: str) -> np.ndarray:
        return self.dataset.lengths(side, self.numbers)

    def place(self, example: int) -> str:
        return self.dataset.place(self.numbers[example])

    def split(self, parts: int) -> list["Examples"]:
        return [replace(self, numbers=numbers) for numbers in np.array_split(self.numbers, parts)]


@dataclass(frozen=True)
class PreparedData:
    prefix: str
    manifest: Header
    lexicon: Lexicon
    train: Dataset
    valid: Dataset | None

    @property
    def is_reused(self) -> bool:
        """Whether the lexicon came from a checkpoint or an earlier vocabulary, and not from this data."""
        given = (self.manifest.get("recipe") or {}).get("options", {}).get("src_vocab") or ""
        return self.manifest.get("is_reused", given.endswith(".pt"))

    def under(self, lexicon: Lexicon) -> Self:
        """With a trained model's vocabularies."""
        if (lexicon.src.tokenizer, lexicon.tgt.tokenizer) != (
            self.lexicon.src.tokenizer,
            self.lexicon.tgt.tokenizer,
        ):
            raise UserError(
                f"{self.prefix} was prepared differently from the checkpoint's data (subwords, features, "
                "media or -lower). Run preprocess again with the checkpoint as -src_vocab."
            )
        valid = self.valid.under(lexicon) if self.valid else None
        return replace(self, lexicon=lexicon, train=self.train.under(lexicon), valid=valid)


def open_prepared(prefix: str, config: Config | None = None) -> PreparedData:
    manifest, folder = read_manifest(prefix), shards_folder(prefix)
    lexicon = Lexicon.load(vocab_path(prefix))
    config = config or Config({})
    if not lexicon.is_pretrained:
        lexicon = lexicon.located(config, manifest.get("src_dir") or ".")
    elif isinstance(lexicon.src, MediaSource):  # the rest of a pretrained model's is in the shards already
        folder_now = config.read(FolderOptions).src_dir or manifest["src_dir"]
        lexicon = replace(lexicon, src=replace(lexicon.src, folder=folder_now))
    with intact(f"{folder}/{MANIFEST}"):
        train, valid = (
            Dataset([Shard.open(folder, shard) for shard in manifest[split]], manifest["tokens"], lexicon)
            if manifest[split]
            else None
            for split in ("train", "valid")
        )
    for name, expected in manifest.get("checksums", {}).items():  # older data has none
        if _file_checksum(local_path(f"{folder}/{name}")) != expected:
            raise _damaged(f"{folder}/{name}")
    assert train, "preprocess writes nothing when no pair is left"
    return PreparedData(prefix, manifest, lexicon, train, valid)
