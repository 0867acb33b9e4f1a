"""What images and audio have in common: each line names a file, which is read when it is needed."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from onmtlite import options as option_groups
from onmtlite.data.modality import Example, Modality
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.errors import BadLine, UserError
from onmtlite.io.container import Header
from onmtlite.io.storage import is_file, is_url, read_all

if TYPE_CHECKING:
    import torch

    from onmtlite.batch import Source


@dataclass(frozen=True)
class PathTokenizer(Tokenizer):
    """The whole line is one token."""

    options: option_groups.Options | None = None  # lengths that were measured under others do not hold

    def _words(self, line: str) -> list[str]:
        return [line.strip()] if line.strip() else []


@dataclass(frozen=True)
class MediaSource(Modality):
    is_text = False
    read_ahead = 256
    has_batchnorm = True
    kinds: ClassVar[str]  # the files that it reads
    Options: ClassVar[type[option_groups.Options]]

    options: option_groups.Options  # they travel in prepared data and in checkpoints
    folder: str = field(default=".", compare=False)  # where the files are today; not part of a model

    @abstractmethod
    def decode(self, file: str | IO[bytes], name: str) -> np.ndarray:
        """float32 [C, H, W]"""

    @abstractmethod
    def measure(self, file: str | IO[bytes], name: str) -> tuple[int, int]:
        """H and W, from the header alone."""

    @property
    def tokenizer(self) -> Tokenizer:  # type: ignore[override]
        return PathTokenizer(options=self.options)

    def read(self, tokens: Sequence[str], content: bytes | None = None) -> np.ndarray:
        with self.opened(tokens[0], content) as (file, name):
            return self.decode(file, name)

    def extent(self, tokens: Sequence[str], content: bytes | None = None) -> tuple[int, int]:
        with self.opened(tokens[0], content) as (file, name):
            return self.measure(file, name)

    def configured(self, config: option_groups.Config) -> Self:
        """Settings that the user repeats must agree."""
        own = self.options.model_dump()
        for name, given in config.read(self.Options, defaults=own).model_dump().items():
            if name in config.given and given != own[name]:
                raise UserError(f"-{name} is {given}, but preprocess had {own[name]}; leave it out here.")
        return self

    def collate(self, examples: Sequence[Example], device: "torch.device") -> "Source":
        from onmtlite.batch import Images  # preprocessing starts without torch

        return Images.of([example.src for example in examples], device)

    def describe(self) -> dict[str, Any]:
        return {"data_type": self.data_type, **self.options.model_dump()}

    def to_header(self) -> Header:
        return {"data_type": self.model_type, "options": self.options.model_dump()}

    @contextmanager
    def opened(self, name: str, content: bytes | None) -> Iterator[tuple[str | IO[bytes], str]]:
        """The file and its name for messages. What reading it raises becomes a `BadLine`."""
        if content is None:
            folder = self.folder
            name = f"{folder.rstrip('/')}/{name}" if is_url(folder) else str(Path(folder, name))
            if not is_file(name):
                raise BadLine(
                    f"there is no file {name}. Paths are relative to -src_dir, or else to a manifest."
                )
            content = read_all(name) if is_url(name) else None
        try:
            yield name if content is None else BytesIO(content), name
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # as pillow and soundfile raise
            # Left out: the name of an object in memory, and libsndfile's claim that a bad MP3 does not exist.
            cause = f" ({error})" if content is None and not isinstance(error, RuntimeError) else ""
            raise BadLine(
                f"{name} is damaged, or of another kind{cause}. This model reads {self.kinds}."
            ) from None


def require_length(name: str, seconds: float, stated: float) -> None:
    """Encoders differ by some frames in what they count."""
    if stated - seconds > min(0.1 + stated / 10, 1):
        raise BadLine(f"{name} is cut short: it has {seconds:.1f} of its {stated:.1f} seconds.")
