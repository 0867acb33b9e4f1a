"""Rasa's routes, for an NLU model."""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response
from pydantic import BaseModel

from onmtlite import __version__
from onmtlite.io.storage import without_secrets
from onmtlite.nlu import Interpreter
from onmtlite.serving.app import JsonBody, guarded_app
from onmtlite.serving.guard import Refusal, ServerMetrics
from onmtlite.serving.options import HttpOptions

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


_UTTERANCE = JsonBody[Utterance](Utterance, {"text": "a ticket to Leeds"})


def nlu_app(interpreter: Interpreter, options: HttpOptions) -> FastAPI:
    router, metrics = APIRouter(), ServerMetrics()
    metrics.models_loaded.set(1)
    workers = ThreadPoolExecutor(options.workers or 4)  # several, so that a slow message holds no other up

    @router.post("/model/parse", response_model=dict[str, Any], openapi_extra=_UTTERANCE.openapi)
    async def parse(request: Request) -> Response:
        """The message's intent and entities."""
        text = (await _UTTERANCE.read(request)).text
        if len(text) > options.max_line_length:
            raise Refusal(413, f"The text is longer than {options.max_line_length} characters.")
        result = await asyncio.wrap_future(workers.submit(interpreter.parse, text))
        return Response(json.dumps(result), media_type="application/json")

    @router.get("/status")
    async def status() -> dict[str, Any]:
        name = os.path.basename(without_secrets(interpreter.path or ""))
        return {"model_file": name, "model_id": interpreter.model_id, "num_active_training_jobs": 0}

    @router.get("/version")
    async def version() -> dict[str, str]:
        return {"version": __version__, "minimum_compatible_version": FIRST_RELEASE}

    @router.get("/", response_class=PlainTextResponse)
    async def greeting() -> str:
        return f"onmtlite {__version__} answers POST /model/parse here."

    return guarded_app([router], options, metrics, _failure)


def _failure(status: int, message: str) -> Response:
    about: dict[str, Any] = {
        "version": __version__,
        "status": "failure",
        "message": message,
        "details": {},
        "help": None,
    }
    return JSONResponse(about | {"reason": _REASONS.get(status, "BadRequest"), "code": status}, status)
