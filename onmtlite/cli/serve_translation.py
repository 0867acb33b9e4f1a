"""`onmtlite serve`, for translation models."""

import os

from fastapi import FastAPI

from onmtlite.api import decoding
from onmtlite.api.arguments import CommonOptions, declared_schema
from onmtlite.io.storage import without_secrets
from onmtlite.options import Config
from onmtlite.serving.model_config import ModelEntry, read_model_config
from onmtlite.serving.options import HttpOptions, ServedOptions
from onmtlite.serving.translation_app import translation_app


def application(served: ServedOptions, http: HttpOptions, config: Config) -> FastAPI:
    return translation_app(_entries(served, config), http)


def _entries(served: ServedOptions, config: Config) -> list[ModelEntry]:
    names = declared_schema(decoding.OPTIONS).keys() - CommonOptions.model_fields.keys()
    options = {name: value for name, value in config.given.items() if name in names}
    config.mark_used(options)  # each model reports its own
    config.note_unread(["allow"])
    if served.model_config_file:
        return read_model_config(served.model_config_file, options)
    listed = {"opt": options, "models": [os.path.basename(without_secrets(name)) for name in served.model]}
    return [ModelEntry(served.model_id, served.model, options, listed=listed)]
