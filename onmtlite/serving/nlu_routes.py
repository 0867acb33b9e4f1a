"""Rasa's routes, for an NLU model."""

import asyncio
import json
import os
from collections.abc import Collection
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from onmtlite import __version__
from onmtlite.io.storage import without_secrets
from onmtlite.nlu import Interpreter
from onmtlite.nlu.message import MAX_MESSAGE_LENGTH
from onmtlite.serving.app import JsonBody, guarded_app
from onmtlite.serving.guard import Refusal, ServerMetrics
from onmtlite.serving.nlu_model import ServedNluModel
from onmtlite.serving.options import HttpOptions
from onmtlite.serving.pages import Page

FIRST_RELEASE = "0.1.0"  # every release opens the models of all earlier ones
_REASONS = {
    401: "NotAuthenticated",
    404: "NotFound",
    408: "RequestTimeout",
    413: "PayloadTooLarge",
    429: "TooManyRequests",
    500: "ParsingError",
    503: "ServiceUnavailable",
}


class Utterance(BaseModel):
    text: str


class Replacement(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())  # Rasa's other keys name other places

    model_file: str = Field(min_length=1, max_length=4096)


_REPLACEMENT = JsonBody[Replacement](Replacement, {"model_file": "models/assistant.pt"})
_UTTERANCE = JsonBody[Utterance](Utterance, {"text": "a ticket to Leeds"})


def nlu_app(interpreter: Interpreter, options: HttpOptions, allow: Collection[str] = ()) -> FastAPI:
    router, metrics, page = APIRouter(), ServerMetrics(), Page("nlu")
    metrics.models_loaded.set(1)
    # Several workers, so that a slow message holds no other up.
    served = ServedNluModel(interpreter, allow, options.workers or 4, metrics)

    @router.post("/model/parse", response_model=dict[str, Any], openapi_extra=_UTTERANCE.openapi)
    async def parse(request: Request) -> Response:
        """The message's intent and entities."""
        text = (await _UTTERANCE.read(request)).text
        if len(text) > (limit := min(options.max_line_length, MAX_MESSAGE_LENGTH)):
            raise Refusal(413, f"The text is longer than {limit} characters.")
        result = await asyncio.wrap_future(served.parse(text))
        return Response(json.dumps(result), media_type="application/json")

    @router.put("/model", status_code=204, openapi_extra=_REPLACEMENT.openapi)
    async def replace(request: Request) -> None:
        """Serve another model from the same folder."""
        await asyncio.to_thread(served.replace, (await _REPLACEMENT.read(request)).model_file)

    @router.get("/status")
    async def status() -> dict[str, Any]:
        current = served.interpreter
        name = os.path.basename(without_secrets(current.path or ""))
        return {"model_file": name, "model_id": current.model_id, "num_active_training_jobs": 0}

    @router.get("/version")
    async def version() -> dict[str, str]:
        return {"version": __version__, "minimum_compatible_version": FIRST_RELEASE}

    @router.get("/", response_class=PlainTextResponse)
    async def greeting(request: Request) -> Response:
        """A page to try messages for a browser, and a line of text for a program."""
        if "text/html" in request.headers.get("accept", ""):
            return await page.response()
        return PlainTextResponse(f"onmtlite {__version__} answers POST /model/parse here.")

    return guarded_app([router], options, metrics, _failure, open_paths=["/"])


def _failure(status: int, message: str) -> Response:
    about: dict[str, Any] = {
        "version": __version__,
        "status": "failure",
        "message": message,
        "details": {},
        "help": None,
    }
    return JSONResponse(about | {"reason": _REASONS.get(status, "BadRequest"), "code": status}, status)
