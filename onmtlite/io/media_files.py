"""Telling that an image or a recording was given in place of a text file."""

import re
import shlex

from onmtlite.errors import UserError
from onmtlite.io.files import is_stream, read_bytes
from onmtlite.io.storage import file_name, is_file

_KINDS = {
    "img": ("an image", re.compile(r"\.(png|jpe?g|bmp|gif|tiff?|webp|heic|avif)$", re.IGNORECASE)),
    "audio": (
        "a recording",
        re.compile(r"\.(wav|flac|mp[34]|ogg|opus|m4a|aac|aiff?|wma|webm)$", re.IGNORECASE),
    ),
}


def refuse_media_file(path: str) -> None:
    for data_type, (noun, suffix) in _KINDS.items():
        # A list may be named for what it lists, as train.wav, so the first bytes decide.
        if suffix.search(file_name(path)) and _is_binary(path):
            raise UserError(
                f"{path} is {noun}, and not text. A model that is trained with -data_type {data_type} reads "
                f"such files from a list of their paths. Make one with: echo {shlex.quote(path)} > files.txt"
            )


def _is_binary(path: str) -> bool:
    return not is_stream(path) and is_file(path) and b"\0" in next(read_bytes(path, 4096), b"")
