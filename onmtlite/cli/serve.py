"""`onmtlite serve`. What needs torch is imported late, as NLU models are served without it."""

import os
from typing import TYPE_CHECKING, Any

from onmtlite.errors import UserError, require_extra
from onmtlite.io import container
from onmtlite.io.hub import is_ctranslate2_folder, is_pretrained
from onmtlite.io.storage import is_file, paths_starting
from onmtlite.nlu import Interpreter
from onmtlite.nlu.store.locations import find_model
from onmtlite.nlu.store.model_file import NLU_MODEL
from onmtlite.options import Config
from onmtlite.serving.options import TOKEN_VARIABLE, HttpOptions, ServedOptions

if TYPE_CHECKING:
    from fastapi import FastAPI

_NEEDED = ("fastapi", "fastapi_swagger", "prometheus_client", "python_multipart", "uvicorn")
_RASAS_PORT = 5005


def __getattr__(name: str) -> Any:
    if name != "OPTIONS":
        raise AttributeError(name)
    from onmtlite.api import decoding

    return ServedOptions, HttpOptions, *decoding.OPTIONS


def run(config: Config) -> None:
    for module in _NEEDED:
        require_extra(module, "serve")
    from onmtlite.serving.listening import serve

    if not _is_nlu(config.read(ServedOptions).model):
        from onmtlite.runtime.devices import tune_process

        tune_process()
    serve(*application(config))


def application(config: Config) -> tuple["FastAPI", HttpOptions]:
    served, token = config.read(ServedOptions), {"token": os.environ.get(TOKEN_VARIABLE)}
    config.mark_used(["plugins"])
    if _is_nlu(served.model):
        from onmtlite.serving.nlu_routes import nlu_app

        http = config.read(HttpOptions, token | {"port": _RASAS_PORT})
        config.note_unread(["model_id", "max_lines", "url_root"])
        return nlu_app(Interpreter.load(served.model[0], served.allow), http), http
    from onmtlite.cli import serve_translation

    http = config.read(HttpOptions, token)
    return serve_translation.application(served, http, config), http


def _is_nlu(models: list[str]) -> bool:
    """Checkpoints that have the name as their prefix come first."""
    if len(models) != 1 or (not is_file(path := models[0]) and paths_starting(f"{path}_step_")):
        return False
    if is_pretrained(path) or is_ctranslate2_folder(path):
        return False
    if os.path.isdir(path) or path.endswith("/"):
        return True
    try:
        file = find_model(path)
    except UserError:
        return False  # the translation server says what is missing
    return not container.is_torch_save(file) and container.read_header(file).get("kind") == NLU_MODEL.kind
