"""LibreTranslate's routes, so that its clients and the plug-ins of translation editors work."""

import secrets
import time
from collections import defaultdict
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Form, Request, Response, UploadFile
from pydantic import BaseModel, Field

from onmtlite.serving.answering import Answerer
from onmtlite.serving.app import JsonBody, attachment
from onmtlite.serving.guard import Refusal, check_token
from onmtlite.serving.options import DOWNLOAD_SECONDS, MOST_DOWNLOAD_BYTES, MOST_FROM_CLIENTS
from onmtlite.serving.pool import ServedModel

# Clients send their key in the body, so the routes check it. A download's address is its own secret.
OPEN_PATHS = ("/languages", "/translate", "/translate_file", "/download_file")
_OVERHEAD = 10_000  # bytes counted for each stored file, so that empty ones cannot pile up


class TextRequest(BaseModel):
    q: str | list[str]
    source: str
    target: str
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, lt=MOST_FROM_CLIENTS["n_best"])
    api_key: str | None = None


class _Download(NamedTuple):
    name: str
    content: bytes
    expires: float


def libretranslate_routes(answerer: Answerer) -> APIRouter:
    router, options = APIRouter(tags=["LibreTranslate"]), answerer.options
    body = JsonBody[TextRequest](TextRequest, {"q": "A dog runs.", "source": "en", "target": "de"})
    by_pair: dict[tuple[str, ...], ServedModel] = {}
    for model in answerer.pool.models.values():
        if model.entry.languages:
            by_pair.setdefault(model.entry.languages, model)
    downloads: dict[str, _Download] = {}  # the oldest first

    def model_for(source: str, target: str) -> ServedModel:
        fitting = [
            model
            for (src, tgt), model in by_pair.items()
            if tgt.lower() == target.lower() and source.lower() in (src.lower(), "auto")
        ]
        if len(fitting) != 1:
            problem = "Name the source language" if fitting else f"No model translates {source} to {target}"
            raise Refusal(400, f"{problem}; there is {', '.join(map(' to '.join, by_pair))}.")
        return fitting[0]

    @router.get("/languages")
    async def languages() -> list[dict[str, Any]]:
        targets = defaultdict(list)
        for src, tgt in by_pair:
            targets[src].append(tgt)
        codes = dict.fromkeys(code for pair in by_pair for code in pair)
        return [{"code": code, "name": code, "targets": targets[code]} for code in codes]

    @router.post("/translate", openapi_extra=body.openapi)
    async def translate_text(request: Request) -> dict[str, Any]:
        """The body is JSON or a form."""
        asked = await body.read(request, or_form=True)
        check_token(request, options.token, asked.api_key)
        served, is_list = model_for(asked.source, asked.target), isinstance(asked.q, list)
        texts = asked.q if isinstance(asked.q, list) else [asked.q]
        if len(texts) > options.max_lines:
            raise Refusal(413, f"There are more than {options.max_lines} inputs.")
        name = "q.html" if asked.format == "html" else "q.txt"
        documents = await answerer.parse([text.encode() for text in texts], name)
        versions = await answerer.versions(served, documents, 1 + asked.alternatives)
        reply: dict[str, list[Any]] = {"translatedText": [own[0].decode() for own in versions]}
        if asked.alternatives:
            reply["alternatives"] = [[each.decode() for each in own[1:]] for own in versions]
        if asked.source.lower() == "auto":  # nothing was detected: it is the one source for that target
            reply["detectedLanguage"] = [{"language": served.entry.languages[0], "confidence": 0}] * len(
                texts
            )
        return {key: values if is_list else values[0] for key, values in reply.items()}

    @router.post("/translate_file")
    async def translate_stored_file(
        request: Request,
        file: UploadFile,
        source: Annotated[str, Form()],
        target: Annotated[str, Form()],
        api_key: Annotated[str | None, Form()] = None,
    ) -> dict[str, str]:
        check_token(request, options.token, api_key)
        name = PurePath(file.filename or "")
        content = await answerer.translate_document(model_for(source, target), await file.read(), name.name)
        _make_room(downloads, len(content))
        key, expires = secrets.token_urlsafe(), time.monotonic() + DOWNLOAD_SECONDS
        downloads[key] = _Download(f"{name.stem}.{target}{name.suffix}", content, expires)
        return {"translatedFileUrl": str(request.url_for("download_file").include_query_params(key=key))}

    @router.get("/download_file", response_class=Response)
    async def download_file(key: str) -> Response:
        _make_room(downloads, 0)
        if key not in downloads:
            raise Refusal(404, "There is no such file, or it has expired; translate it again.")
        return attachment(downloads[key].content, downloads[key].name)

    return router


def _make_room(downloads: dict[str, _Download], needed: int) -> None:
    """Drops the expired files, and then the oldest."""
    size = needed + sum(len(each.content) + _OVERHEAD for each in downloads.values())
    for key, each in list(downloads.items()):
        is_last = len(downloads) == 1 and not needed
        if each.expires > time.monotonic() and (size <= MOST_DOWNLOAD_BYTES or is_last):
            return
        size -= len(downloads.pop(key).content) + _OVERHEAD
