"""Remote storage of models: an fsspec URL, one of Rasa's names for a cloud, or a user's own class."""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from onmtlite.errors import UserError
from onmtlite.io.files import atomic_path
from onmtlite.io.storage import check_writable, is_url
from onmtlite.nlu.config.classes import import_class, module_of

logger = logging.getLogger(__name__)

_CLOUDS = {"aws": ("s3", "BUCKET_NAME"), "gcs": ("gs", "BUCKET_NAME"), "azure": ("az", "AZURE_CONTAINER")}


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
