"""`onmtlite serve`. What needs torch is imported late, as NLU models are served without it."""

import os
from typing import TYPE_CHECKING, Any

from onmtlite.api.arguments import CommonOptions, declared_schema
from onmtlite.errors import UserError, require_extra
from onmtlite.io import container
from onmtlite.io.checkpoint_names import saved_steps
from onmtlite.io.hub import is_pretrained
from onmtlite.io.storage import is_file, without_secrets
from onmtlite.nlu import Interpreter
from onmtlite.nlu.store.locations import find_model
from onmtlite.nlu.store.model_file import NLU_MODEL
from onmtlite.options import Config
from onmtlite.serving.model_config import ModelEntry, read_model_config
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

    serve(*application(config))


def application(config: Config) -> tuple["FastAPI", HttpOptions]:
    served, token = config.read(ServedOptions), {"token": os.environ.get(TOKEN_VARIABLE)}
    config.mark_used(["plugins"])
    if nlu_model := _find_nlu_model(served.model):
        from onmtlite.serving.nlu_routes import nlu_app

        http = config.read(HttpOptions, token | {"port": _RASAS_PORT})
        config.note_unread(["model_id", "languages", "max_lines", "max_line_cost", "max_cost", "url_root"])
        return nlu_app(Interpreter.load(nlu_model, served.allow), http, served.allow), http
    from onmtlite.runtime.devices import tune_process
    from onmtlite.serving.translation_app import translation_app

    tune_process()
    http = config.read(HttpOptions, token)
    return translation_app(_entries(served, config), http), http


def _find_nlu_model(models: list[str]) -> str | None:
    """The file, if -model names one. Checkpoints that have the name as their prefix come first."""
    if len(models) != 1 or is_pretrained(models[0]) or (not is_file(models[0]) and saved_steps(models[0])):
        return None
    try:
        file = find_model(models[0])
    except UserError:
        return None  # the translation server says what is there instead
    is_nlu = not container.is_torch_save(file) and container.read_header(file).get("kind") == NLU_MODEL.kind
    return file if is_nlu else None


def _entries(served: ServedOptions, config: Config) -> list[ModelEntry]:
    from onmtlite.api import decoding

    names = declared_schema(decoding.OPTIONS).keys() - CommonOptions.model_fields.keys()
    options = {name: value for name, value in config.given.items() if name in names}
    config.mark_used(options)  # each model reports its own
    config.note_unread(["allow"])
    if served.model_config_file:
        return read_model_config(served.model_config_file, options)
    shown = [os.path.basename(without_secrets(name).rstrip("/")) for name in served.model]
    listed = {"opt": options, "models": shown}
    return [ModelEntry(served.model_id, served.model, options, listed=listed, languages=(*served.languages,))]
