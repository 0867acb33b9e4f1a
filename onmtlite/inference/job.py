"""What a translator is asked to do."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from onmtlite.data.batching import BatchType
from onmtlite.documents.glossary import Glossary
from onmtlite.options import Options
from onmtlite.search.base import SearchOptions


class DecodingBatchOptions(Options):
    """Batches."""

    batch_size: int = Field(30, gt=0, description="Sentences or tokens in a batch; 1 answers line by line.")
    batch_type: BatchType = Field("sents", description="The unit of -batch_size.")


class SegmentOptions(Options):
    """Sentences, placeholders and terms."""

    split_sentences: bool | None = Field(
        None,
        description="Translate each sentence of a line apart. Unless set, it is on for pretrained "
        "translation models and for those that learnt from single sentences under a -preset.",
    )
    protect: bool | None = Field(
        None,
        description="Keep placeholders, tags, addresses, numbers, emoji and unknown characters, and read "
        "capitals as ordinary text. Unless set, it is on for the same kinds of model.",
    )
    sentence_lang: str = Field(
        "en", pattern=r"^[a-z]{2,3}$", description="The source's language, for its abbreviations."
    )


class Line(NamedTuple):
    source: str
    reference: str | None = None
    prefix: str = ""  # the output must start with this
    content: bytes | None = None  # of an image or recording, of which `source` is then only the name


@dataclass(frozen=True)
class Listening:
    """How Whisper is to hear whole recordings. None is the model's own setting."""

    timestamps: bool = True  # if false, only a recording that is longer than a window gets them
    language: str | None = None
    task: str | None = None
    context: str = ""  # taken for what was said before each window, so its spellings are followed


@dataclass(frozen=True)
class TranslationJob:
    """How some lines are to be translated."""

    search: SearchOptions
    batches: DecodingBatchOptions = field(default_factory=DecodingBatchOptions)
    segments: SegmentOptions = field(default_factory=SegmentOptions)
    glossary: Glossary | None = None
    attention: bool = False  # give it with each output, or without a search with each reference
    replacements: dict[str, str] | None = None  # if given, <unk> becomes the attended word or its entry here
    name: str = "input"  # of the lines, for errors
    mbr: int = 0  # if positive, the outputs are chosen among this many candidates
    scores: bool = True  # if false, an engine may save the work of scoring the outputs
    searches: bool = True  # if false, only the references are scored
    listening: Listening | None = None

    @cached_property
    def engine_search(self) -> SearchOptions:
        """What the engine is asked for."""
        wider = {"beam_size": self.mbr, "n_best": self.mbr}
        return self.search.model_copy(update=wider) if self.mbr else self.search
