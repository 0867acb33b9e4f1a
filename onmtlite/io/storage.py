"""Paths on this machine and URLs, both through fsspec. A remote file is read from a copy on this machine."""

import atexit
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os.path import abspath, basename, isfile, samefile
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, gettempdir, mkdtemp
from threading import Lock
from typing import Any
from urllib.parse import unquote, urlsplit

from onmtlite.errors import UserError

_URL = re.compile(r"[a-z][a-z0-9+]+://", re.IGNORECASE)
_WITH_SECRETS = re.compile(r"(?<=\w://)(?:[^\s/\"]*@)?([^\s?\"]*)(?:\?[^\s\"]*[^\s\"'\\}\].,:;])?")

HTTP_SILENCE_SECONDS = 300

_copies: dict[str, tuple[str, Path]] = {}  # by URL: the version that was fetched, and where it lies
_fetching = Lock()
_scratch: list[Path] = []


def is_url(path: str | Path) -> bool:
    return bool(_URL.match(str(path)))


def file_name(path: str) -> str:
    """Without the query that a signed address has."""
    return urlsplit(path).path if _is_http(path) else path


def without_secrets(text: str) -> str:
    """With no user, password or query in its URLs."""
    return _WITH_SECRETS.sub(r"\1", text)


def redacted(value: Any) -> Any:
    """A JSON-like value with no secrets in the URLs of its strings, for storing."""
    if isinstance(value, Mapping):
        return {key: redacted(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(redacted, value))
    return without_secrets(value) if isinstance(value, str) else value


def local_only(path: str, flag: str) -> Path:
    if is_url(path):
        raise UserError(f"{flag} {path} is a URL, but it must be a path on this machine.")
    return Path(path)


def local_path(path: str | Path) -> str:
    """The path itself, or a copy that lasts as long as this process and is fetched again when it changes."""
    if not is_url(url := plain_path(str(path))):
        return url
    with _fetching, _file_system(url, "read") as (store, key):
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
    with _file_system(path, "read") as (store, key):
        return store.cat_file(key)


def version_of(path: str) -> str | list[int]:
    """Something that changes when the file does. Prepared data stores it."""
    if not is_url(path):
        return [(status := Path(path).stat()).st_size, status.st_mtime_ns]
    with _file_system(path, "read") as (store, key):
        return _version(store, key)


def is_file(path: str) -> bool:
    if not is_url(path):  # called for each media file
        return Path(path).is_file()
    with _file_system(path, "read") as (store, key):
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
    return isfile(path) and isfile(other) and samefile(path, other)


def paths_starting(prefix: str) -> list[str]:
    """What lies in the prefix's folder under a name that starts as the prefix ends."""
    folder = prefix.removesuffix(start := basename(prefix))
    with _file_system(folder or ".", "list") as (store, key), suppress(FileNotFoundError, NotADirectoryError):
        names = (basename(path.rstrip("/")) for path in store.ls(key, detail=False))
        return [folder + name for name in names if name.startswith(start)]
    return []


def check_writable(path: str) -> None:
    """Find out now, and not when there is something to lose."""
    if is_url(path):
        with _file_system(path, "write") as (store, key):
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
    with _file_system(path, "remove") as (store, key), suppress(FileNotFoundError):
        store.rm_file(key)


def move_into(folder: str, path: str) -> None:
    """Both lie in the same store."""
    with _file_system(folder, "write") as (_, target), _file_system(path, "move") as (store, key):
        store.mv(key, f"{target}/{basename(key)}")


def upload(file: Path, url: str) -> None:
    """If that fails, the file stays on this machine."""
    try:
        with _file_system(url, "write") as (store, key):
            store.put_file(str(file), key)
    except UserError as error:
        kept = shutil.move(file, mkdtemp(prefix="onmtlite.unsent."))
        raise UserError(f"{error} The file is kept as {kept}.") from None


@contextmanager
def uploading(url: str) -> Iterator[Path]:
    """A file to fill, which is then sent."""
    with TemporaryDirectory(dir=_made_scratch()) as folder:
        yield (staged := Path(folder, basename(url) or "new"))
        upload(staged, url)


@contextmanager
def _file_system(path: str, verb: str) -> Iterator[tuple[Any, str]]:
    """Its file system, and its name there."""
    import fsspec  # slow to import, and -h does without it

    try:
        if is_url(plain := plain_path(path)):
            store, key = fsspec.core.url_to_fs(plain, **(_http_options() if _is_http(plain) else {}))
        else:  # not parsed as a URL, since a file's name may hold ::
            store, key = fsspec.filesystem("file", auto_mkdir=True), abspath(plain)
        store.invalidate_cache()
        yield store, key
    except UserError:
        raise
    except FileNotFoundError as error:
        absent = "there is no such file or bucket" if is_url(path) else error.strerror
        raise UserError(f"Cannot {verb} {path}: {_hidden_cause(path, error) or absent}.") from None
    except Exception as error:  # each store's client has error classes of its own
        cause = getattr(error, "strerror", None) or str(error).rstrip(".") or type(error).__name__
        raise UserError(f"Cannot {verb} {path}: {cause}.") from None


def _is_http(path: str) -> bool:
    return path.lower().startswith(("http://", "https://"))


def _http_options() -> dict[str, Any]:
    """By default aiohttp ignores the environment's proxy, and gives a whole download five minutes."""
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=HTTP_SILENCE_SECONDS, sock_read=HTTP_SILENCE_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def _hidden_cause(url: str, error: FileNotFoundError) -> str:
    """fsspec turns every failure of an HTTP request into this error."""
    status = getattr(cause := error.__cause__, "status", None)
    if not _is_http(url) or not cause or status == 404:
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
