"""What is done to a path that may be an fsspec URL. A remote file is read from a copy on this machine."""

import atexit
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import escape, glob
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir, mkdtemp
from threading import Lock
from typing import Any
from urllib.parse import unquote, urlsplit

from onmtlite.errors import UserError

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_WITH_SECRETS = re.compile(r"(?<=\w://)(?:[^\s/@\"]*@)?([^\s?\"]*)(?:\?[^\s\"]*[^\s\".,:;])?")

_copies: dict[str, tuple[str, Path]] = {}  # by URL: the version that was fetched, and where it lies
_fetching = Lock()
_scratch: list[Path] = []


def is_url(path: str | Path) -> bool:
    return bool(_URL.match(str(path)))


def file_name(path: str) -> str:
    """Without the query that a signed address has."""
    return urlsplit(path).path if path.lower().startswith(("http://", "https://")) else path


def without_secrets(text: str) -> str:
    """With no user, password or query in its URLs."""
    return _WITH_SECRETS.sub(r"\1", text)


def local_only(path: str, flag: str) -> Path:
    if is_url(path):
        raise UserError(f"{flag} {path} is a URL, but it must be a path on this machine.")
    return Path(path)


def local_path(path: str | Path) -> str:
    """The path itself, or a copy that lasts as long as this process and is fetched again when it changes."""
    if not is_url(url := plain_path(str(path))):
        return url
    with _fetching, _remote(url, "read") as (store, key):
        version, (fetched, copy) = _version(store, key), _copies.get(url, ("", None))
        if copy is None or fetched != version:
            new = Path(mkdtemp(dir=_made_scratch()), "copy")
            try:
                store.get_file(key, str(new))
            except BaseException:
                shutil.rmtree(new.parent)
                raise
            if copy:
                shutil.rmtree(copy.parent, ignore_errors=True)
            _copies[url] = version, new
        return str(_copies[url][1])


def drop_copies() -> None:
    """For a process that lives long, once it has read what it needs."""
    with _fetching:
        while _copies:
            _, (_, copy) = _copies.popitem()
            shutil.rmtree(copy.parent, ignore_errors=True)


def read_all(path: str) -> bytes:
    """A small file, of which no copy is kept."""
    if is_url(path):
        with _remote(path, "read") as (store, key):
            return store.cat_file(key)
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def version_of(path: str) -> str | list[int]:
    """Something that changes when the file does."""
    if not is_url(path):
        return [(status := os.stat(path)).st_size, status.st_mtime_ns]
    with _remote(path, "read") as (store, key):
        return _version(store, key)


def is_file(path: str) -> bool:
    if not is_url(path):
        return Path(path).is_file()
    with _remote(path, "read") as (store, key):
        try:
            return store.info(key)["type"] == "file"  # its `isfile` would hide a refusal
        except FileNotFoundError as error:
            if _hidden_cause(path, error):
                raise
            return False


def is_same_file(path: str, other: str) -> bool:
    path, other = plain_path(path), plain_path(other)
    if is_url(path) or is_url(other):
        return path == other
    return Path(path).is_file() and Path(other).is_file() and Path(path).samefile(other)


def paths_starting(prefix: str) -> list[str]:
    """What lies in the prefix's folder under a name that starts as the prefix ends."""
    if not is_url(prefix):
        return glob(f"{escape(prefix)}*")
    folder, _, start = prefix.rpartition("/")
    with _remote(folder, "list") as (store, key), suppress(FileNotFoundError):
        names = (path.rstrip("/").rpartition("/")[2] for path in store.ls(key, detail=False))
        return [f"{folder}/{name}" for name in names if name.startswith(start)]
    return []


def check_writable(path: str) -> None:
    """Find out now, and not when there is something to lose."""
    if is_url(path):
        with _remote(path, "write") as (store, key):
            store.pipe_file(f"{key}.probe", b"")
            store.rm_file(f"{key}.probe")
        return
    folder = Path(path).parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}.") from None


def remove(path: str) -> None:
    if not is_url(path):
        Path(path).unlink(missing_ok=True)
        return
    with _remote(path, "remove") as (store, key), suppress(FileNotFoundError):
        store.rm_file(key)


def move_into(folder: str, path: str) -> None:
    """Both lie in the same store."""
    if not is_url(path):
        Path(folder).mkdir(exist_ok=True)
        Path(path).rename(Path(folder, Path(path).name))
        return
    with _remote(folder, "write") as (_, target), _remote(path, "move") as (store, key):
        store.cp_file(key, f"{target}/{key.rpartition('/')[2]}")
        store.rm_file(key)


@contextmanager
def uploading(url: str) -> Iterator[Path]:
    """A file to fill, which is then sent. If that fails, it stays on this machine."""
    with TemporaryDirectory(dir=_made_scratch()) as folder:
        staged = Path(folder, url.rpartition("/")[2] or "new")
        yield staged
        try:
            with _remote(url, "write") as (store, key):
                store.put_file(str(staged), key)
        except UserError as error:
            kept = shutil.move(staged, mkdtemp(prefix="onmtlite.unsent."))
            raise UserError(f"{error} The file is kept as {kept}.") from None


@contextmanager
def _remote(url: str, verb: str) -> Iterator[tuple[Any, str]]:
    """Its file system, and its name there."""
    from fsspec.core import url_to_fs  # slow to import, and few runs need it

    try:
        store, key = url_to_fs(url) if is_url(plain := plain_path(url)) else url_to_fs(plain, auto_mkdir=True)
        store.invalidate_cache()
        yield store, key
    except UserError:
        raise
    except FileNotFoundError as error:
        cause = _hidden_cause(url, error) or "there is no such file or bucket"
        raise UserError(f"Cannot {verb} {url}: {cause}.") from None
    except Exception as error:  # each store's client has error classes of its own
        raise UserError(f"Cannot {verb} {url}: {str(error).rstrip('.') or type(error).__name__}.") from None


def _hidden_cause(url: str, error: FileNotFoundError) -> str:
    """fsspec turns every failure of an HTTP request into this error."""
    status = getattr(cause := error.__cause__, "status", None)
    if not url.lower().startswith("http") or not cause or status == 404:
        return ""
    return f"the server answered {status}" if status else str(cause).rstrip(".")


def plain_path(path: str) -> str:
    """A file:// URL as a path; anything else as it is."""
    return unquote(path[len("file://") :]) if path.lower().startswith("file://") else path


def _version(store: Any, key: str) -> str:
    about = store.info(key)
    if about["type"] == "directory":
        raise IsADirectoryError("it is a folder")
    marks = ("size", "etag", "mtime", "lastmodified", "last_modified", "last-modified", "created")
    return repr(sorted((name, str(value)) for name, value in about.items() if name.lower() in marks))


def scratch_folder(inherited: Path | None = None) -> Path:
    """Where copies and uploads go, once there are any. A worker adopts its parent's, as it may be killed."""
    if not _scratch:
        _scratch.append(inherited or Path(gettempdir(), f"onmtlite.{secrets.token_hex(8)}"))
        if not inherited:
            atexit.register(shutil.rmtree, _scratch[0], ignore_errors=True)
    return _scratch[0]


def _made_scratch() -> Path:
    scratch_folder().mkdir(0o700, exist_ok=True)
    return scratch_folder()
