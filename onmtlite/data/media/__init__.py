"""Sources that are lists of image or audio files, and the options that choose one."""

import shlex
from pathlib import PurePath
from typing import Literal

from pydantic import Field

from onmtlite.data.media.audio import AudioSource
from onmtlite.data.media.image import ImageSource
from onmtlite.data.media.source import MediaSource
from onmtlite.errors import UserError
from onmtlite.io.files import is_stream, read_bytes
from onmtlite.io.storage import file_name
from onmtlite.options import Config, Options

MEDIA: dict[str, type[MediaSource]] = {source.data_type: source for source in (ImageSource, AudioSource)}

_SUFFIXES = {
    "img": [".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".heic", ".avif"],
    "audio": [
        ".wav",
        ".flac",
        ".mp3",
        ".ogg",
        ".opus",
        ".m4a",
        ".aac",
        ".aif",
        ".aiff",
        ".wma",
        ".mp4",
        ".webm",
    ],
}
_NOUNS = {"text": "text", "img": "an image", "audio": "a recording"}


class FolderOptions(Options):
    """Kind of source."""

    src_dir: str | None = Field(
        None, description="For images and audio: the folder that listed paths start from."
    )


class DataTypeOptions(Options):
    """Kind of source."""

    data_type: Literal["text", "img", "audio"] = Field(
        "text", description="For img and audio, source files list a path a line. A checkpoint knows its own."
    )


MEDIA_OPTIONS = (DataTypeOptions, FolderOptions, *(source.Options for source in MEDIA.values()))


def source_of(config: Config) -> MediaSource | None:
    """None for text."""
    if not (source := MEDIA.get(config.read(DataTypeOptions).data_type)):
        return None
    return source(config.read(source.Options), config.read(FolderOptions).src_dir or ".")


def refuse_media_file(path: str, data_type: str = "text") -> None:
    """For an image or recording that is given in place of a text file, whose lines are of `data_type`."""
    suffix = PurePath(file_name(path)).suffix.lower()
    for kind, suffixes in _SUFFIXES.items():
        # A list may be named for what it lists, as train.wav or test.png, so the first bytes decide.
        if suffix in suffixes and _is_binary(path):
            if kind == data_type:
                raise UserError(
                    f"{path} is {_NOUNS[kind]}, but the source must be a text file that lists one path a "
                    f"line. Make one with: echo {shlex.quote(path)} > files.txt"
                )
            raise UserError(
                f"{path} is {_NOUNS[kind]}, but {_NOUNS[data_type]} is expected here. Only a model that is "
                f"trained with -data_type {kind} reads such files, from a list of their paths."
            )


def _is_binary(path: str) -> bool:
    return not is_stream(path) and b"\0" in next(read_bytes(path, 4096), b"")
