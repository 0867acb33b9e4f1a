"""One corpus's way from lines to tokens."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random
from typing import Literal, Self

from pydantic import Field

from onmtlite.data.aligned import TextFile, TextOptions
from onmtlite.data.corpora.index import Block
from onmtlite.data.encoding import Chunk, ChunkBuilder
from onmtlite.data.features import SEPARATOR, attach_features
from onmtlite.data.shards import SIDES
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.base import Dropped, Noise
from onmtlite.data.transforms.chain import TransformOptions, build_steps
from onmtlite.errors import BadLine, UserError
from onmtlite.options import Config
from onmtlite.options.corpora import Corpus

EMPTY_SIDE = "an empty side"


class PipelineOptions(TransformOptions):
    """Corpora (with a `data:` block)."""

    lower: bool = Field(False, description="Lower-case all text, when translating too.")
    skip_empty_level: Literal["silent", "warning", "error"] = Field(
        "warning", description="What a pair with an empty side gives."
    )
    src_seq_length_trunc: int = Field(0, ge=0, description="Cut sources to this length at the end; 0 is off.")
    tgt_seq_length_trunc: int = Field(0, ge=0, description="Cut targets to this length at the end; 0 is off.")
    n_src_feats: int = Field(0, ge=0, description=f"Features on each source word{SEPARATOR}f1{SEPARATOR}f2.")
    src_feats_defaults: str = Field(
        "", description=f"The features of a word that has none, as f1{SEPARATOR}f2."
    )


@dataclass(frozen=True)
class Pipeline:
    name: str
    corpus: Corpus
    options: PipelineOptions
    text: TextOptions
    src: Tokenizer
    tgt: Tokenizer

    @classmethod
    def read(cls, name: str, corpus: Corpus, config: Config, up_to_splitting: bool = False) -> Self:
        """`up_to_splitting` leaves the transforms out, for when their models are still to be learnt."""
        options = config.read(PipelineOptions)
        features, defaults = len(corpus.src_feats) or options.n_src_feats, options.src_feats_defaults
        if defaults and len(list(filter(None, defaults.split(SEPARATOR)))) != features:
            raise UserError(f"-src_feats_defaults must hold -n_src_feats values, joined by {SEPARATOR}.")
        names = options.transforms if corpus.transforms is None else corpus.transforms
        steps = build_steps([] if up_to_splitting else names, config, corpus.model_dump(exclude_none=True))
        src = Tokenizer(options.lower, features=features, feature_defaults=defaults)
        return cls(
            name,
            corpus,
            options,
            config.read(TextOptions),
            src.with_steps(steps["src"]),
            Tokenizer(options.lower).with_steps(steps["tgt"]),
        )

    @property
    def has_links(self) -> bool:
        steps = (*self.src.steps, *self.tgt.steps)
        return bool(self.corpus.path_align) and all(step.keeps_positions for step in steps)

    @property
    def files(self) -> list[str]:
        return [text.path for text in self.texts]

    @property
    def texts(self) -> list[TextFile]:
        corpus = self.corpus
        alignments = [corpus.path_align] if corpus.path_align and self.has_links else []
        return [
            *self.text.pair(corpus.path_src, corpus.path_tgt),
            *map(self.text.file, [*corpus.src_feats.values(), *alignments]),
        ]

    def encode(self, blocks: Iterable[Block], seed: int | None, words: Mapping[str, Sequence[str]]) -> Chunk:
        """With a seed, the transforms add their noise, and it decides all of that."""
        if seed is None:
            return self._encode(blocks, dict.fromkeys(SIDES))

        def seeded() -> Chunk:
            for step in (*self.src.steps, *self.tgt.steps):
                step.seed(seed)
            return self._encode(
                blocks, {side: Noise(Random(f"{seed} {side}"), words[side]) for side in SIDES}
            )

        with ThreadPoolExecutor(1) as new_thread:  # a library may take up its seed only once on each
            return new_thread.submit(seeded).result()

    def _encode(self, blocks: Iterable[Block], noise: Mapping[str, Noise | None]) -> Chunk:
        built = ChunkBuilder(self.options.src_seq_length_trunc, self.options.tgt_seq_length_trunc)
        files, feature_files, has_links = self.files, len(self.corpus.src_feats), self.has_links
        for number, (src_line, tgt_line, *rest) in (row for block in blocks for row in block.rows()):
            file = files[0]
            try:
                src = self.src.encode(attach_features(src_line, rest[:feature_files]), noise["src"])
                tgt = self.tgt.encode(tgt_line, noise["tgt"])
                if not src or not tgt:
                    file = files[bool(src)]
                    if self.options.skip_empty_level == "error":
                        raise BadLine("the line is empty, and -skip_empty_level is error.")
                    raise Dropped(EMPTY_SIDE)
                file = files[-1]
                built.add(number, src, tgt, rest[-1] if has_links else None)
            except Dropped as reason:
                built.dropped[str(reason)] += 1
            except BadLine as problem:
                raise problem.at(f"{file}:{number}") from None
        return built.chunk()
