"""What the rest of the toolkit asks of a model's source, whether that is text, images or audio."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from onmtlite.data.tokenizer import Tokenizer
from onmtlite.io.container import Header
from onmtlite.vocab import Vocab

if TYPE_CHECKING:
    import torch

    from onmtlite.batch import Source


@dataclass(frozen=True)
class Example:
    """A source, and perhaps its target, as a model takes them."""

    src: np.ndarray  # ids, or a picture [C, H, W]
    words: Sequence[str]  # of a text source
    copy_ids: Sequence[int]  # their ids as target tokens; see `Lexicon.copy_ids`
    tgt: Sequence[int] = ()  # copy ids too
    links: np.ndarray | None = None  # [L, 2]: aligned source and target positions

    @property
    def length(self) -> int:
        return len(self.words) or self.src.shape[-1]

    @property
    def word_ids(self) -> np.ndarray:
        """[S]: of a text source, without its features."""
        return self.src if self.src.ndim == 1 else self.src[:, 0]


class Modality(ABC):
    """A line becomes tokens, the tokens an array, and several arrays a batch.

    For images and audio, a line's only token is a file's path. An upload gives the file's `content` instead,
    and the path is then only its name.
    """

    data_type: ClassVar[str]  # as -data_type names it
    is_text: ClassVar[bool]
    read_ahead: ClassVar[int]  # so many examples may be held in memory, to be sorted by length
    has_batchnorm: ClassVar[bool] = False  # in its front end, so that a batch's examples affect each other
    has_timestamps: ClassVar[bool] = False  # its model hears a window at a time, and says when
    takes_prompts: ClassVar[bool] = False  # a task, and text that came before, for each input

    tokenizer: Tokenizer
    folder: str | None  # where listed paths start

    @property
    def model_type(self) -> str:
        """The -model_type that reads it."""
        return self.data_type

    @property
    def pads_to_window(self) -> bool:
        """Whether every input is filled up to one length."""
        return False

    def matmul_rows(self, src_length: int, tgt_length: int) -> int:
        """The positions of the side that has most of the work, for a batch of these total lengths."""
        return tgt_length

    def tokens(self, line: str) -> list[str]:
        """None for a blank line."""
        return self.tokenizer.encode(line)

    @abstractmethod
    def read(self, tokens: Sequence[str], content: bytes | None = None) -> np.ndarray:
        """Ids [S], with word features [S, 1 + F], or a picture [C, H, W]."""

    @abstractmethod
    def extent(self, tokens: Sequence[str], content: bytes | None = None) -> tuple[int, int]:
        """The height and length that `read` would give. Of a file, only the header is read."""

    def length(self, tokens: Sequence[str], content: bytes | None = None) -> int:
        """In tokens, columns or frames."""
        return self.extent(tokens, content)[1]

    def size(self, tokens: Sequence[str], content: bytes | None = None) -> int:
        """In tokens, pixels or cells of a spectrogram."""
        height, length = self.extent(tokens, content)
        return height * length

    @abstractmethod
    def collate(self, examples: Sequence[Example], device: "torch.device") -> "Source": ...

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """What the model's first layer is built for: the vocabularies' sizes, or channels and height."""

    @property
    def vocabs(self) -> tuple[Vocab, ...]:
        """That of the words, then one for each feature."""
        return ()

    def words(self, tokens: Sequence[str]) -> Sequence[str]:
        """The tokens that an output could copy."""
        return ()

    @property
    def can_fail(self) -> bool:
        """Whether some lines raise `BadLine`."""
        return True

    @property
    def tags(self) -> tuple[str, ...]:
        """Those that a line may start with to steer the model, such as <2de>."""
        return ()

    def mistyped_tag(self, line: str) -> str | None:
        """The start of the line, if it looks like one of the `tags` and will not be read as one."""
        return None

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """For people to read."""

    @abstractmethod
    def to_header(self) -> Header: ...
