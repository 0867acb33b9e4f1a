"""Where models are kept: their file names, a folder's newest, and remote storage."""

import logging
import os
import shutil
from collections.abc import Callable
from itertools import chain, count
from pathlib import Path
from time import strftime

from onmtlite.errors import UserError
from onmtlite.io import container
from onmtlite.io.files import atomic_path
from onmtlite.io.storage import check_writable, is_file, is_url, paths_starting
from onmtlite.nlu.config.building import import_class, module_of
from onmtlite.nlu.formats.reading import PathLike
from onmtlite.nlu.store.model_file import NLU_MODEL, StoredModel

logger = logging.getLogger(__name__)

SUFFIX = ".pt"

_CLOUDS = {"aws": ("s3", "BUCKET_NAME"), "gcs": ("gs", "BUCKET_NAME"), "azure": ("az", "AZURE_CONTAINER")}


def new_model_path(folder: PathLike, fixed_name: str | None = None) -> str:
    if is_url(os.fspath(folder)):
        raise UserError(f"{folder} is a URL; save to a local folder, and give the URL as the remote storage.")
    if fixed_name is not None:
        if not fixed_name or Path(fixed_name).name != fixed_name:
            raise UserError(f"The model's name `{fixed_name}` must be a file's name, without a folder.")
        return os.path.join(folder, fixed_name.removesuffix(SUFFIX) + SUFFIX)
    stem = os.path.join(folder, strftime("nlu-%Y%m%d-%H%M%S"))
    paths = (f"{stem}{number}{SUFFIX}" for number in chain([""], (f"_{n}" for n in count(2))))
    return next(path for path in paths if not os.path.exists(path))


def find_model(path: PathLike, storage: str | None = None) -> str:
    """A file, maybe without its suffix, or a folder's newest model. Either may be in `storage`."""
    path = f"{folder_url(storage)}/{os.fspath(path)}" if storage else os.fspath(path)
    for file in () if path.endswith("/") else (path, path + SUFFIX):
        if is_file(file):
            return file
    if newest := _newest_by_name(path) if is_url(path) else _newest(path):
        return newest
    raise UserError(f"There is no NLU model at {path}; train one with onmtlite nlu train.")


def _newest_by_name(url: str) -> str | None:
    """Stores agree on no way to tell a file's time."""
    return max(
        (file for file in paths_starting(f"{url.rstrip('/')}/nlu-") if file.endswith(SUFFIX)), default=None
    )


def _newest(folder: PathLike) -> str | None:
    files = sorted(Path(folder).glob(f"*{SUFFIX}"), key=lambda file: (file.stat().st_mtime_ns, file.name))
    ours = (str(file) for file in reversed(files) if file.is_file() and not container.is_torch_save(file))
    return next((file for file in ours if container.read_header(file).get("kind") == NLU_MODEL.kind), None)


def current_model(folder: PathLike, fixed_name: str | None) -> StoredModel | None:
    """The model that a training would follow or replace. A damaged or outdated one is as good as none."""
    try:
        path = _newest(folder) if fixed_name is None else new_model_path(folder, fixed_name)
        if not path or not os.path.exists(path):
            return None
        model = StoredModel.open(path)
        container.read_arrays(path, "")  # which verifies their checksums
        return model if container.read_header(path)["version"] == NLU_MODEL.version else None
    except container.Damaged:
        return None


def folder_url(storage: str) -> str:
    if is_url(storage):
        return storage.rstrip("/")
    if storage.lower() not in _CLOUDS:
        raise UserError(f"The storage {storage} must be aws, gcs, azure or a URL such as s3://BUCKET/models.")
    scheme, variable = _CLOUDS[storage.lower()]
    if not os.environ.get(variable):
        raise UserError(f"The storage {storage} needs the environment variable {variable}.")
    return f"{scheme}://{os.environ[variable]}"


def uploader(storage: str | None, name: str) -> Callable[[str], None]:
    """What sends a saved model there. Making it checks that a file `name` can be sent."""
    if not storage:
        return lambda _: None
    if not is_url(storage) and module_of(storage):
        if not hasattr(kind := import_class(storage), "persist"):
            raise UserError(f"The storage {storage} has no method persist(model_directory, model_name).")
        persistor = kind()
        return lambda path: persistor.persist(os.path.dirname(path), Path(path).name)
    folder = folder_url(storage)
    check_writable(f"{folder}/{name}")

    def upload(path: str) -> None:
        with atomic_path(url := f"{folder}/{Path(path).name}") as staged:
            shutil.copyfile(path, staged)
        logger.info("Uploaded the model to %s.", url)

    return upload
