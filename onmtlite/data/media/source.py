"""The source side of a model that reads images or audio."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field

from onmtlite.data.media.audio import AudioOptions
from onmtlite.data.media.base import MediaOptions
from onmtlite.data.media.image import ImageOptions
from onmtlite.io.container import Header
from onmtlite.io.storage import is_url
from onmtlite.options import Config, Options

MEDIA: dict[str, type[MediaOptions]] = {"img": ImageOptions, "audio": AudioOptions}


class FolderOptions(Options):
    """Kind of source."""

    src_dir: str | None = Field(
        None, description="For images and audio: the folder that listed paths start from."
    )


class DataTypeOptions(Options):
    """Kind of source."""

    data_type: Literal["text", "img", "audio"] = Field(
        "text", description="For img and audio, source files list a path a line. Only preprocess needs it."
    )


@dataclass(frozen=True)
class MediaSource:
    data_type: str
    options: MediaOptions
    folder: str = field(default=".", compare=False)  # where the files are today; not part of a model

    @classmethod
    def from_config(cls, data_type: str, config: Config) -> Self:
        return cls(data_type, config.read(MEDIA[data_type]), config.read(FolderOptions).src_dir or ".")

    def encode(self, line: str) -> list[str]:
        """As a tokeniser would: the path is the line's only token."""
        return [line.strip()] if line.strip() else []

    def decode(self, tokens: list[str]) -> str:
        return " ".join(tokens)

    def read(self, path: str) -> np.ndarray:
        return self.options.read(
            f"{self.folder.rstrip('/')}/{path}" if is_url(self.folder) else Path(self.folder, path)
        )

    def to_header(self) -> Header:
        return {"data_type": self.data_type, "options": self.options.model_dump()}

    @classmethod
    def from_header(cls, header: Header) -> Self:
        return cls(header["data_type"], MEDIA[header["data_type"]](**header["options"]))
