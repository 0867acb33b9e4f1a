"""The application for translation models: OpenNMT's routes, and one for uploads."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, UploadFile
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from onmtlite.api.decoding import LoadedModel
from onmtlite.inference.job import Line, TranslationJob
from onmtlite.inference.results import Result
from onmtlite.serving.app import JsonBody, guarded_app
from onmtlite.serving.batcher import Batcher, Order
from onmtlite.serving.costs import costs_of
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
_LIMITS = {"max_body", "max_lines", "max_line_length", "max_line_cost", "max_cost"}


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

    routers = [
        _translating_routes(pool, batcher, options),
        _model_routes(pool, options),
        trial_page(options.root),
    ]
    return guarded_app(routers, options, metrics, _failure, lifespan, open_paths=["/"])


def _failure(status: int, message: str) -> Response:
    return JSONResponse(Failed(error=message).model_dump(), status)


def _translating_routes(pool: ModelPool, batcher: Batcher, options: HttpOptions) -> APIRouter:
    router = APIRouter(prefix=options.root, responses=_FAILURES)
    # With the limit in the type, validation stops there, and does not go through a million tiny items.
    body = JsonBody[list[Input]](
        Annotated[list[Input], Field(max_length=options.max_lines)],
        [{"id": next(iter(pool.models), 0), "src": "A dog runs."}],
    )

    async def answer(served: ServedModel, lines: Sequence[Line], query: SearchQuery) -> Response:
        _check_lines(lines, query, options)
        with served.in_use():
            model = await served.load()
            job = _job(served, model, lines[0], query)

            def render(number: int, result: Result) -> list[dict[str, Any]]:
                if not result.fits:
                    raise Refusal(413, f"input:{number}: too large for {model.lines.size_limit}.")
                weights = sum(
                    output.attention.size for output in outputs_of(result) if output.attention is not None
                )
                if query.attention and weights > MOST_ATTENTION_WEIGHTS:
                    raise Refusal(413, f"The attention has more than {MOST_ATTENTION_WEIGHTS:,} weights.")
                aligns = served.entry.search_changes.get("report_align", model.job.attention)
                source = lines[number - 1].source
                return answers(source, result, model.lines.lexicon, aligns, query.attention)

            costs = costs_of(lines, job, model, options)
            by_input = await batcher.translate(Order(model.segments, job, lines, costs, render))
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

    @router.get("/limits")
    async def limits() -> dict[str, int]:
        """The most that one request may hold, cost or ask for."""
        return options.model_dump(include=_LIMITS) | MOST_FROM_CLIENTS

    return router


def _check_lines(lines: Sequence[Line], query: SearchQuery, options: HttpOptions) -> None:
    if query.attention and len(lines) > 1:
        raise Refusal(413, "`attention` is for one input at a time.")
    for number, line in enumerate(lines, 1):
        if max(len(line.source), len(line.prefix)) > options.max_line_length:
            raise Refusal(413, f"input:{number}: longer than {options.max_line_length} characters.")
        if line.reference is not None and not query.attention:
            raise Refusal(400, f"input:{number}: `output` needs attention=true.")


def _job(served: ServedModel, model: LoadedModel, first: Line, query: SearchQuery) -> TranslationJob:
    name, reads_files = f"Model {served.entry.id}", not model.lines.lexicon.src.is_text
    if reads_files and first.content is None:  # a path would name the server's files
        raise Refusal(415, f"{name} reads files; upload one to translate_file.")
    if not reads_files and first.content is not None:
        raise Refusal(415, f"{name} reads text; send it as JSON to translate.")
    if query.attention and not model.has_attention:
        raise Refusal(400, f"{name} has no attention.")
    changes = query.model_dump(include={"n_best", "beam_size", "max_length"}, exclude_none=True)
    changes |= {"report_align": True} if query.attention else {}
    job = model.job_with(served.entry.search_changes | changes)
    if query.beam_size and job.mbr:
        raise Refusal(400, f"{name} chooses among samples, so it has no beam_size.")
    return job if first.reference is None else replace(job, searches=False)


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
