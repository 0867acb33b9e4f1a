"""The application for translation models: OpenNMT's routes, and those for uploads."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from pathlib import PurePath
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, UploadFile
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from onmtlite.api.decoding import LoadedModel
from onmtlite.documents.formats.base import document_suffixes
from onmtlite.errors import UserError
from onmtlite.inference.job import Line
from onmtlite.inference.results import Result
from onmtlite.serving import libretranslate, openai
from onmtlite.serving.answering import Answerer
from onmtlite.serving.app import JsonBody, attachment, guarded_app
from onmtlite.serving.batcher import Batcher
from onmtlite.serving.guard import Refusal, ServerMetrics
from onmtlite.serving.messages import (
    Answer,
    CloneRequest,
    Done,
    Failed,
    GivenOutput,
    Input,
    answers,
    outputs_of,
)
from onmtlite.serving.model_config import ModelEntry
from onmtlite.serving.options import MOST_ATTENTION_WEIGHTS, MOST_CLONE_BYTES, MOST_FROM_CLIENTS, HttpOptions
from onmtlite.serving.pages import trial_page
from onmtlite.serving.pool import ModelPool, ServedModel

_FAILURES: dict[int | str, dict[str, Any]] = {"4XX": {"model": Failed}, "5XX": {"model": Failed}}
_LIMITS = {"max_body", "max_document", "max_lines", "max_line_length", "max_line_cost", "max_cost"}


class SearchQuery(BaseModel):
    """What one request may change of its model's options."""

    model_config = ConfigDict(extra="forbid")

    n_best: int | None = Field(None, gt=0, le=MOST_FROM_CLIENTS["n_best"])
    beam_size: int | None = Field(None, gt=0, le=MOST_FROM_CLIENTS["beam_size"])
    max_length: int | None = Field(None, gt=0, le=MOST_FROM_CLIENTS["max_length"])
    attention: bool = Field(False, description="Add the tokens and their weights; for a single input.")
    token: str | None = Field(None, description="The server's, if it is not in a header.")


class FileQuery(SearchQuery):
    id: int = Field(0, description="The model.")
    output: GivenOutput = None


def translation_app(entries: Iterable[ModelEntry], options: HttpOptions) -> FastAPI:
    metrics = ServerMetrics()
    batcher = Batcher(options.workers, metrics.batch_lines.observe)
    pool = ModelPool(entries, callers=len(batcher.threads))
    pool.start()
    metrics.models_loaded.set_function(lambda: sum(bool(model.loaded) for model in pool.models.values()))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batcher.start()
        tidying = asyncio.create_task(pool.keep_tidy())
        yield
        tidying.cancel()
        await asyncio.to_thread(batcher.close)

    answerer, open_paths = Answerer(pool, batcher, options), ["/"]
    routers = [_translating_routes(answerer), _model_routes(pool, options), trial_page(options.root)]
    routers.append(openai.openai_routes(answerer))
    if any(model.entry.languages for model in pool.models.values()):
        if not options.root:
            raise UserError("LibreTranslate's /translate needs OpenNMT's routes under a -url_root.")
        routers.append(libretranslate.libretranslate_routes(answerer))
        open_paths += libretranslate.OPEN_PATHS
    return guarded_app(
        routers, options, metrics, _failure, lifespan, open_paths, {openai.ROOT: openai.failure}
    )


def _failure(status: int, message: str) -> Response:
    return JSONResponse(Failed(error=message).model_dump(), status)


def _translating_routes(answerer: Answerer) -> APIRouter:
    pool, options = answerer.pool, answerer.options
    router = APIRouter(prefix=options.root, responses=_FAILURES)
    # With the limit in the type, validation stops there, and does not go through a million tiny items.
    body = JsonBody[list[Input]](
        Annotated[list[Input], Field(max_length=options.max_lines)],
        [{"id": next(iter(pool.models), 0), "src": "A dog runs."}],
    )

    async def answer(served: ServedModel, lines: Sequence[Line], query: SearchQuery) -> Response:
        _check_lines(lines, query)
        changes = query.model_dump(include={"n_best", "beam_size", "max_length"}, exclude_none=True)
        changes |= {"report_align": True} if query.attention else {}

        def render(model: LoadedModel, line: Line, result: Result) -> list[dict[str, Any]]:
            weights = sum(each.attention.size for each in outputs_of(result) if each.attention is not None)
            if query.attention and weights > MOST_ATTENTION_WEIGHTS:
                raise Refusal(413, f"The attention has more than {MOST_ATTENTION_WEIGHTS:,} weights.")
            aligns = served.entry.search_changes.get("report_align", model.job.attention)
            return answers(line.source, result, model.lines.lexicon, aligns, query.attention)

        by_input = await answerer.translate(served, lines, changes, render)
        return JSONResponse(list(zip(*by_input, strict=True)))

    @router.post("/translate", response_model=list[list[Answer]], openapi_extra=body.openapi)
    async def translate(request: Request, query: Annotated[SearchQuery, Query()]) -> Response:
        """One list for each n-best rank, with an answer for each input."""
        if not (inputs := await body.read(request)):
            raise Refusal(400, "The body lists no input.")
        served = pool[inputs[0].id]
        takes_refs = served.entry.options.get("tgt_file_prefix")
        lines = [
            Line(each.src, each.output, each.prefix or (takes_refs and each.ref) or "") for each in inputs
        ]
        return await answer(served, lines, query)

    @router.post("/translate_file", response_model=list[list[Answer]])
    async def translate_file(file: UploadFile, query: Annotated[FileQuery, Query()]) -> Response:
        """The same for one image or recording."""
        line = Line((file.filename or "").strip() or "the file", query.output, content=await file.read())
        return await answer(pool[query.id], [line], query)

    @router.post("/translate_document", response_class=Response)
    async def translate_document(file: UploadFile, id: int = 0) -> Response:
        """The same file with its text translated. Its name gives the format."""
        name = PurePath(file.filename or "").name
        return attachment(await answerer.translate_document(pool[id], await file.read(), name), name)

    @router.get("/limits")
    async def limits() -> dict[str, Any]:
        """The most that one request may hold, cost or ask for, and the suffixes of documents."""
        return options.model_dump(include=_LIMITS) | MOST_FROM_CLIENTS | {"documents": document_suffixes()}

    return router


def _check_lines(lines: Sequence[Line], query: SearchQuery) -> None:
    if query.attention and len(lines) > 1:
        raise Refusal(413, "`attention` is for one input at a time.")
    for number, line in enumerate(lines, 1):
        if line.reference is not None and not query.attention:
            raise Refusal(400, f"input:{number}: `output` needs attention=true.")


def _model_routes(pool: ModelPool, options: HttpOptions) -> APIRouter:
    router = APIRouter(prefix=options.root, responses=_FAILURES)
    body = JsonBody[CloneRequest](CloneRequest, {"opt": {"beam_size": 2}})

    @router.get("/models")
    async def models() -> list[dict[str, Any]]:
        return [model.describe() for model in pool.models.values()]

    @router.post("/clone_model/{model_id}", openapi_extra=body.openapi)
    async def clone_model(model_id: int, request: Request) -> Done:
        """A new model with the same weights and other options for the search."""
        if len(await request.body()) > MOST_CLONE_BYTES:
            raise Refusal(413, f"The body is larger than {MOST_CLONE_BYTES} bytes.")
        wanted, started = await body.read(request), time.perf_counter()
        clone = await pool.clone(model_id, wanted.opt or {}, -1 if wanted.timeout is None else wanted.timeout)
        return Done(model_id=clone.entry.id, load_time=time.perf_counter() - started)

    @router.get("/load_model/{model_id}", response_model_exclude_none=True)
    async def load_model(model_id: int) -> Done:
        await pool[model_id].load()
        return Done(model_id=model_id)

    @router.get("/unload_model/{model_id}", response_model_exclude_none=True)
    async def unload_model(model_id: int) -> Done:
        """The next request loads it again."""
        pool[model_id].unload()
        return Done(model_id=model_id)

    @router.get("/to_cpu/{model_id}", response_model_exclude_none=True)
    async def to_cpu(model_id: int) -> Done:
        """Free its GPU, until the next request."""
        pool[model_id].free_gpu()
        return Done(model_id=model_id)

    @router.get("/to_gpu/{model_id}", response_model_exclude_none=True)
    async def to_gpu(model_id: int) -> Done:
        if not pool[model_id].uses_gpu:
            raise Refusal(409, f"Model {model_id} has no `gpu` among its options.")
        return await load_model(model_id)

    return router
