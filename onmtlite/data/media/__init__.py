"""Sources that are lists of image or audio files, and the options that choose one."""

from typing import Literal

from pydantic import Field

from onmtlite.data.media.audio import AudioSource
from onmtlite.data.media.image import ImageSource
from onmtlite.data.media.source import MediaSource
from onmtlite.options import Config, Options

MEDIA: dict[str, type[MediaSource]] = {source.data_type: source for source in (ImageSource, AudioSource)}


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
