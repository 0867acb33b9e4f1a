"""`onmtlite serve`."""

import os
from typing import TYPE_CHECKING

from onmtlite import container
from onmtlite.api import decoding
from onmtlite.api.arguments import CommonOptions, declared_schema
from onmtlite.checkpoint.saver import find_checkpoint
from onmtlite.devices import tune_process
from onmtlite.errors import require_extra
from onmtlite.nlu import Interpreter
from onmtlite.nlu.store.model_file import NLU_MODEL
from onmtlite.options import Settings
from onmtlite.serving.model_config import ModelEntry, read_model_config
from onmtlite.serving.options import TOKEN_VARIABLE, HttpOptions, ServedOptions
from onmtlite.storage import is_file, without_secrets

if TYPE_CHECKING:
    from fastapi import FastAPI

OPTIONS = (ServedOptions, HttpOptions, *decoding.OPTIONS)
_NEEDED = ("fastapi", "fastapi_swagger", "prometheus_client", "python_multipart", "uvicorn")
_RASAS_PORT = 5005


def run(settings: Settings) -> None:
    for module in _NEEDED:
        require_extra(module, "serve")
    from onmtlite.serving.listening import serve

    tune_process()
    serve(*application(settings))


def application(settings: Settings) -> tuple["FastAPI", HttpOptions]:
    from onmtlite.serving.app import translation_app
    from onmtlite.serving.nlu_routes import nlu_app

    served, token = settings.read(ServedOptions), {"token": os.environ.get(TOKEN_VARIABLE)}
    settings.excuse(["plugins"])
    if len(served.model) == 1 and _is_nlu(served.model[0]):
        http = settings.read(HttpOptions, token | {"port": _RASAS_PORT})
        settings.note_unread(["model_id", "max_lines", "url_root"])
        return nlu_app(Interpreter.load(served.model[0], served.allow), http), http
    http = settings.read(HttpOptions, token)
    return translation_app(_entries(served, settings), http), http


def _is_nlu(path: str) -> bool:
    """A folder is, unless checkpoints have its name as their prefix."""
    if not is_file(path):
        return (os.path.isdir(path) or path.endswith("/")) and find_checkpoint(path) == path
    return not container.is_torch_save(path) and container.read_header(path).get("kind") == NLU_MODEL.kind


def _entries(served: ServedOptions, settings: Settings) -> list[ModelEntry]:
    names = declared_schema(decoding.OPTIONS).keys() - CommonOptions.model_fields.keys()
    options = {name: value for name, value in settings.given.items() if name in names}
    settings.excuse(options)  # each model reports its own
    settings.note_unread(["allow"])
    if served.model_config_file:
        return read_model_config(served.model_config_file, options)
    listed = {"opt": options, "models": [os.path.basename(without_secrets(name)) for name in served.model]}
    return [ModelEntry(served.model_id, served.model, options, listed=listed)]
