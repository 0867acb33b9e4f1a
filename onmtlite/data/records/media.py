"""Finding images and recordings: in a folder, or where a manifest's paths lead."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

from onmtlite.documents.formats import Record
from onmtlite.errors import UserError
from onmtlite.io.files import read_bytes, read_lines
from onmtlite.io.storage import file_name, is_file

_SUFFIXES = {
    "img": ".png .jpg .jpeg .bmp .gif .tif .tiff .webp .heic .avif",
    "audio": ".wav .flac .mp3 .ogg .opus .m4a .aac .aif .aiff .wma .mp4 .webm .mov .mkv",
}
_DATA_TYPES = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

PATH_COLUMNS = ("path", "file_name", "audio_filepath", "filename", "file", "audio", "image", "wav")
TRANSCRIPT_COLUMNS = ("sentence", "text", "transcript", "transcription", "caption", "normalized", "label")
LJSPEECH_COLUMNS = ("id", "original", "normalized")
_MANIFESTS = ("metadata.csv", "metadata.jsonl", "metadata.parquet")  # Hugging Face's names
_SUBFOLDERS = ("", "clips", "wavs")  # Common Voice's and LJSpeech's
_TRANSCRIPT_SUFFIXES = (".txt", ".gt.txt", ".lab")


def data_type_of(path: Any) -> str | None:
    """What -data_type calls such a file, by its name; none for anything but media."""
    return (
        _DATA_TYPES.get(PurePath(file_name(path.strip())).suffix.lower()) if isinstance(path, str) else None
    )


def is_media_file(path: str) -> bool:
    """A list may be named for what it lists, as train.wav or test.png, so the first bytes decide."""
    return bool(data_type_of(path)) and is_file(path) and _is_binary(next(read_bytes(path, 4096), b""))


def _is_binary(start: bytes) -> bool:
    return b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff"))  # UTF-16


def manifest_in(folder: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in _MANIFESTS)), None)


def media_folder(manifest: str, first_file: str) -> str | None:
    """The manifest's own, or the one in it that has the file."""
    folders = (os.path.join(os.path.dirname(manifest), name) for name in _SUBFOLDERS)
    return next((folder for folder in folders if os.path.isfile(os.path.join(folder, first_file))), None)


def path_column(manifest: str, first: Mapping[str, Any]) -> str | None:
    """Text may end in `.png` too, so a column must have a usual name, or name a file that is there."""
    listing = [name for name, value in first.items() if data_type_of(value)]
    usual = [name for name in listing if name.lower().rpartition(".")[2] in PATH_COLUMNS]
    found = usual or [name for name in listing if media_folder(manifest, first[name].strip()) is not None]
    return found[0] if found else None


def one_file(path: str) -> Iterator[Record]:
    yield Record(1, {"path": path})


def folder_files(folder: str, encoding: str | None) -> Iterator[Record]:
    """In the order of their paths, subfolders included. With an `encoding`, transcripts are read too."""
    first: Path | None = None
    for number, path in enumerate(_media_under(Path(folder)), 1):
        first = first or path
        if data_type_of(first.name) != data_type_of(path.name):
            raise UserError(f"{folder} holds both images and recordings: {first} and {path}.")
        fields = {"path": str(path.relative_to(folder)), "folder": str(path.parent)}
        yield Record(number, fields | ({"text": _transcript(path, encoding)} if encoding else {}))
    if not first:
        raise UserError(f"{folder} is a folder with no images or recordings; name a file.")


def _media_under(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if data_type_of(name) and name[0] != ".")


def _transcript(media: Path, encoding: str) -> str:
    for path in (*(media.with_name(media.stem + end) for end in _TRANSCRIPT_SUFFIXES), Path(f"{media}.txt")):
        if path.is_file():
            return "\n".join(read_lines(str(path), encoding)).strip()
    raise UserError(f"{media} has no transcript; put its text in {media.with_suffix('.txt')}.")
