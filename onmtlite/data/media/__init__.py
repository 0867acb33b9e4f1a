"""Sources that are lists of image or audio files, and the options that choose one."""

from typing import Literal

from pydantic import Field

from onmtlite.data.aligned import TextFile
from onmtlite.data.media.audio import AudioSource
from onmtlite.data.media.image import ImageSource
from onmtlite.data.media.source import MediaSource
from onmtlite.data.media.whisper import WhisperOptions, WhisperSource
from onmtlite.errors import UserError
from onmtlite.options import Config, Options

MEDIA: dict[str, type[MediaSource]] = {source.data_type: source for source in (ImageSource, AudioSource)}
STORED_MEDIA: dict[str, type[MediaSource]] = {**MEDIA, "whisper": WhisperSource}  # only ever pretrained

_NOUNS = {"text": "text", "img": "images", "audio": "recordings"}


class FolderOptions(Options):
    """Kind of source."""

    src_dir: str | None = Field(
        None, description="Where listed media paths start; by default, at a manifest."
    )


class DataTypeOptions(Options):
    """Kind of source."""

    data_type: Literal["text", "img", "audio"] = Field(
        "text",
        description="For img and audio, source files list a path a line. A checkpoint, a manifest and a "
        "folder tell their own.",
    )


MEDIA_OPTIONS: tuple[type[Options], ...] = (
    DataTypeOptions,
    FolderOptions,
    *(source.Options for source in MEDIA.values()),
    WhisperOptions,
)


def source_of(config: Config) -> MediaSource | None:
    """None for text."""
    if not (source := MEDIA.get(config.read(DataTypeOptions).data_type)):
        return None
    return source(config.read(source.Options), config.read(FolderOptions).src_dir or ".")


def refuse_other_data_type(text: TextFile, data_type: str) -> None:
    """For a manifest, a folder or a media file that is given to a model of `data_type`."""
    if text.records and (found := text.records.data_type) not in ("text", data_type):
        raise UserError(
            f"{text} gives {_NOUNS[found]}, but the model reads {_NOUNS[data_type]}. Only one that is "
            f"trained with -data_type {found} reads such files."
        )
