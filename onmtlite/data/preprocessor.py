"""One streaming pass from aligned text files to prepared data."""

import logging
import os
from collections import defaultdict
from itertools import count, zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from pydantic import Field, model_validator

from onmtlite.data.aligned import TextFile, TextOptions, read_aligned
from onmtlite.data.encoding import ChunkEncoder, LengthOptions, encode_rows
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.lexicon_builder import Tokenizers, lexicon_builder
from onmtlite.data.media.source import MediaSource
from onmtlite.data.prepared import open_prepared, read_manifest, shards_folder, vocab_path, write_manifest
from onmtlite.data.shards import SIDES, ShardWriter
from onmtlite.data.tally import Tally
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.workers import usable_cores
from onmtlite.errors import UserError
from onmtlite.io.container import Header
from onmtlite.io.files import STANDARD_STREAM, is_stream
from onmtlite.io.storage import is_url, local_only, version_of
from onmtlite.options import Config, Options

logger = logging.getLogger(__name__)


class CorpusOptions(Options):
    """Corpora: one example a line, plain or compressed (.gz, .bz2, .xz)."""

    train_src: list[str] = Field(min_length=1, description="Training sources; several files are joined.")
    train_tgt: list[str] = Field(
        [],
        description="Training targets, a file for each source file; none if those hold tab-separated pairs.",
    )
    train_ids: list[str] = Field([], description="A name for each source file, for train's -data_ids.")
    valid_src: str | None = Field(None, description="Validation sources.")
    valid_tgt: str | None = Field(None, description="Validation targets; likewise.")
    train_align: list[str] = Field(
        [], description="For -lambda_align: `i-j` links, a file for each source file."
    )
    save_data: str = Field(min_length=1, description="Prefix of the output, which train takes as -data.")
    overwrite: bool = Field(False, description="Replace earlier output with this prefix.")
    num_threads: int = Field(0, ge=0, description="Worker processes; 0 is one for each core.")
    report_every: int = Field(100000, gt=0, description="Log progress after about this many pairs.")

    @model_validator(mode="after")
    def _files_come_in_pairs(self) -> Self:
        if self.train_tgt and len(self.train_src) != len(self.train_tgt):
            raise ValueError("-train_src and -train_tgt must name equally many files")
        if self.train_align and len(self.train_align) != len(self.train_src):
            raise ValueError("-train_align and -train_src must name equally many files")
        if self.train_ids and len(self.train_ids) != len(self.train_src):
            raise ValueError("-train_ids must have a name for each file of -train_src")
        if self.valid_tgt and not self.valid_src:
            raise ValueError("-valid_tgt needs -valid_src")
        if [*self.train_src, *self.train_tgt, self.valid_src, self.valid_tgt].count(STANDARD_STREAM) > 1:
            raise ValueError("Only one file can be standard input")
        return self

    def splits(self, text: TextOptions) -> dict[str, list[tuple[TextFile, ...]]]:
        train: list[tuple[TextFile, ...]] = [
            (*text.pair(src, tgt), *([text.file(links)] if links else []))
            for src, tgt, links in zip_longest(self.train_src, self.train_tgt, self.train_align)
        ]
        return (
            {"train": train, "valid": [text.pair(self.valid_src, self.valid_tgt)]}
            if self.valid_src
            else {"train": train}
        )


class Preprocessor:
    def __init__(self, config: Config) -> None:
        self._corpus = config.read(CorpusOptions)
        self._splits = self._corpus.splits(config.read(TextOptions))
        self.texts = [text for pairs in self._splits.values() for pair in pairs for text in pair]
        self._lengths = config.read(LengthOptions)
        self._lexicon_builder = lexicon_builder(config)
        self._recipe = self._describe_recipe(config)
        self._table: dict[str, int] = defaultdict(count().__next__)  # every token seen, in any split

    def run(self) -> None:
        prefix = self._corpus.save_data
        local_only(prefix, "-save_data")
        if self._is_done_already():
            logger.info("%s is up to date; -overwrite would make it again.", prefix)
            return
        folder = Path(shards_folder(prefix))
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Earlier output is replaced only once the new output is whole.
        with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
            staged = Path(scratch, "shards")
            staged.mkdir()
            lexicon = self._write(staged)
            lexicon.save(f"{scratch}/vocab")
            if os.path.lexists(folder):  # first, so that old shards never meet the new vocabulary
                folder.rename(Path(scratch, "replaced"))
            os.replace(f"{scratch}/vocab", vocab_path(prefix))
            staged.rename(folder)
        logger.info("Wrote %s and %s. Train with -data %s", vocab_path(prefix), folder, prefix)

    def _write(self, folder: Path) -> Lexicon:
        files = {side: [texts[place] for texts in self._splits["train"]] for place, side in enumerate(SIDES)}
        tokenizers = self._lexicon_builder.tokenizers(files)
        if self._corpus.train_align and not all(
            isinstance(t, Tokenizer) and not t.subword_model for t in tokenizers
        ):
            raise UserError(
                "-train_align links tokens as they are written, so it needs text without subword models."
            )
        tallies = {split: Tally(split) for split in self._splits}
        shards = {split: self._write_split(folder, tally, tokenizers) for split, tally in tallies.items()}
        tokens = list(self._table)
        counts = {side: tallies["train"].token_counts(side, tokens) for side in SIDES}
        lexicon = self._lexicon_builder.build(tokenizers, counts)
        lexicon.log_sizes()
        for tally in tallies.values():
            tally.report_tokens(lexicon, tokens)
        src_dir = lexicon.src.folder if isinstance(lexicon.src, MediaSource) else None
        if src_dir and not is_url(src_dir):
            src_dir = os.path.abspath(src_dir)
        write_manifest(
            folder, {"recipe": self._recipe, "src_dir": src_dir, "valid": [], **shards, "tokens": tokens}
        )
        return lexicon

    def _write_split(self, folder: Path, tally: Tally, tokenizers: Tokenizers) -> list[Header]:
        drop_long = tally.split == "train" or self._lengths.filter_valid
        workers, report_every = self._corpus.num_threads or usable_cores(), self._corpus.report_every
        shards, ids = [], self._corpus.train_ids if tally.split == "train" else []
        for number, texts in enumerate(self._splits[tally.split]):
            files = tuple(text.path for text in texts)
            writer = ShardWriter(folder, f"{tally.split}.{number}", list(files), ids[number] if ids else None)
            encoder = ChunkEncoder(files, *tokenizers, self._lengths, drop_long)
            for chunk in encode_rows(read_aligned(*texts), encoder, workers):
                sides = chunk.sides_in(self._table)
                writer.add(chunk.line_numbers, sides | chunk.numbers)
                reports = tally.seen // report_every
                tally.add(chunk, sides)
                if tally.seen // report_every > reports:
                    logger.info("%s: read %d pairs", tally.split, tally.seen)
            shards.append(writer.describe())
        tally.report_pairs()
        return [shard for shard in shards if shard["examples"]]

    def _describe_recipe(self, config: Config) -> Header | None:
        """What the output depends on, or None if a pipe makes that unknowable."""
        inputs = [*(text.path for text in self.texts), *self._lexicon_builder.inputs]
        if any(map(is_stream, inputs)):
            return None
        incidental = {"overwrite", "num_threads", "report_every", "log_file", "log_file_level", "plugins"}
        return {
            "options": {name: value for name, value in config.given.items() if name not in incidental},
            "inputs": {path: version_of(path) for path in inputs},
        }

    def _is_done_already(self) -> bool:
        prefix = self._corpus.save_data
        existing = [path for path in map(Path, (shards_folder(prefix), vocab_path(prefix))) if path.exists()]
        if self._corpus.overwrite or not existing:
            return False
        if len(existing) == 2 and self._recipe and read_manifest(prefix).get("recipe") == self._recipe:
            open_prepared(prefix)  # raises if it has been damaged since
            return True
        raise UserError(
            f"{existing[0]} exists, made from other files or options; add -overwrite to replace it."
        )
