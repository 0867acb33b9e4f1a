"""`onmtlite serve`."""

import os
from typing import TYPE_CHECKING

from onmtlite.api import decoding
from onmtlite.api.arguments import CommonOptions, declared_schema
from onmtlite.devices import tune_process
from onmtlite.errors import require_extra
from onmtlite.options import Settings
from onmtlite.serving.model_config import ModelEntry, read_model_config
from onmtlite.serving.options import TOKEN_VARIABLE, HttpOptions, ServedOptions
from onmtlite.storage import without_secrets

if TYPE_CHECKING:
    from fastapi import FastAPI

OPTIONS = (ServedOptions, HttpOptions, *decoding.OPTIONS)
_NEEDED = ("fastapi", "fastapi_swagger", "prometheus_client", "python_multipart", "uvicorn")


def run(settings: Settings) -> None:
    for module in _NEEDED:
        require_extra(module, "serve")
    from onmtlite.serving.listening import serve

    tune_process()
    serve(*application(settings))


def application(settings: Settings) -> tuple["FastAPI", HttpOptions]:
    from onmtlite.serving.app import translation_app

    served = settings.read(ServedOptions)
    http = settings.read(HttpOptions, {"token": os.environ.get(TOKEN_VARIABLE)})
    names = declared_schema(decoding.OPTIONS).keys() - CommonOptions.model_fields.keys()
    options = {name: value for name, value in settings.given.items() if name in names}
    settings.excuse([*options, "plugins"])  # each model reports its own
    settings.note_unread()
    if served.model_config_file:
        entries = read_model_config(served.model_config_file, options)
    else:
        listed = {
            "opt": options,
            "models": [os.path.basename(without_secrets(name)) for name in served.model],
        }
        entries = [ModelEntry(served.model_id, served.model, options, listed=listed)]
    return translation_app(entries, http), http
