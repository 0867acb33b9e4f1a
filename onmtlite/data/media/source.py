"""What images and audio have in common: each line names a file, which is read when it is needed."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from onmtlite import options as option_groups
from onmtlite.data.modality import Example, Modality
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.errors import BadLine
from onmtlite.io.container import Header
from onmtlite.io.storage import is_file, is_url, read_all

if TYPE_CHECKING:
    import torch

    from onmtlite.batch import Source

Found = TypeVar("Found")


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
        return self._from_file(self.decode, tokens[0], content)

    def extent(self, tokens: Sequence[str], content: bytes | None = None) -> tuple[int, int]:
        return self._from_file(self.measure, tokens[0], content)

    def collate(self, examples: Sequence[Example], device: "torch.device") -> "Source":
        from onmtlite.batch import Images  # preprocessing starts without torch

        return Images.of([example.src for example in examples], device)

    def describe(self) -> dict[str, Any]:
        return {"data_type": self.data_type, **self.options.model_dump()}

    def to_header(self) -> Header:
        return {"data_type": self.data_type, "options": self.options.model_dump()}

    def _from_file(
        self, reader: Callable[[str | IO[bytes], str], Found], name: str, content: bytes | None
    ) -> Found:
        if content is None:
            folder = self.folder
            name = f"{folder.rstrip('/')}/{name}" if is_url(folder) else str(Path(folder, name))
            if not is_file(name):
                raise BadLine(
                    f"there is no file {name}. Paths are relative to -src_dir, or else to a manifest."
                )
            content = read_all(name) if is_url(name) else None
        try:
            return reader(name if content is None else BytesIO(content), name)
        except (OSError, RuntimeError, SyntaxError, ValueError) as error:  # as pillow and soundfile raise
            cause = f" ({error})" if content is None else ""  # it would name an object in memory
            raise BadLine(
                f"{name} is damaged, or of another kind{cause}. This model reads {self.kinds}."
            ) from None
