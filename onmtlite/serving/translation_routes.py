"""OpenNMT's routes, and one for uploads."""

import asyncio
import time
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, UploadFile
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field

from onmtlite.inference.job import Line
from onmtlite.serving.batcher import Batcher
from onmtlite.serving.bodies import JsonBody
from onmtlite.serving.messages import Answer, Clone, Done, Failed, Input, answers
from onmtlite.serving.options import MOST_FROM_CLIENTS, HttpOptions
from onmtlite.serving.pool import Pool, ServedModel
from onmtlite.serving.refusal import Refusal

_INPUTS, _CLONE = JsonBody(list[Input]), JsonBody(Clone)
_FAILURES: dict[int | str, dict[str, Any]] = {"4XX": {"model": Failed}, "5XX": {"model": Failed}}


class Wishes(BaseModel):
    """What one request may change of its model's options."""

    model_config = ConfigDict(extra="forbid")

    n_best: int | None = Field(None, gt=0, le=MOST_FROM_CLIENTS["n_best"])
    beam_size: int | None = Field(None, gt=0, le=MOST_FROM_CLIENTS["beam_size"])
    max_length: int | None = Field(None, gt=0, le=MOST_FROM_CLIENTS["max_length"])
    attention: bool = Field(False, description="Add the tokens and their weights; for a single input.")
    token: str | None = Field(None, description="The server's, if it is not in a header.")


class FileWishes(Wishes):
    id: int = Field(0, description="The model.")


def failure(status: int, message: str) -> Response:
    return JSONResponse(Failed(error=message).model_dump(), status)


def translation_routes(pool: Pool, batcher: Batcher, options: HttpOptions) -> APIRouter:
    router = APIRouter(prefix=options.root, responses=_FAILURES)

    @router.post("/translate", response_model=list[list[Answer]], openapi_extra=_INPUTS.openapi)
    async def translate(request: Request, wishes: Annotated[Wishes, Query()]) -> Response:
        """One list for each n-best rank, with an answer for each input."""
        inputs = await _INPUTS.read(request)
        _check_sizes(inputs, options)
        model = pool[inputs[0].id]
        takes_refs = model.entry.options.get("tgt_file_prefix")
        lines = [Line(each.src, prefix=each.prefix or (takes_refs and each.ref) or "") for each in inputs]
        return await _answer(model, lines, wishes, batcher)

    @router.post("/translate_file", response_model=list[list[Answer]])
    async def translate_file(file: UploadFile, wishes: Annotated[FileWishes, Query()]) -> Response:
        """The same for one image or recording."""
        line = Line((file.filename or "").strip() or "the file", content=await file.read())
        return await _answer(pool[wishes.id], [line], wishes, batcher)

    @router.get("/models")
    async def models() -> list[dict[str, Any]]:
        return [model.describe() for model in pool.models.values()]

    @router.post("/clone_model/{model_id}", openapi_extra=_CLONE.openapi)
    async def clone_model(model_id: int, request: Request) -> Done:
        """A new model with the same checkpoint and other options for the search."""
        wanted, started = await _CLONE.read(request), time.perf_counter()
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


def _check_sizes(inputs: Sequence[Input], options: HttpOptions) -> None:
    if not inputs:
        raise Refusal(400, "The body lists no input.")
    if len(inputs) > options.max_lines:
        raise Refusal(413, f"There are more than {options.max_lines} inputs.")
    for number, each in enumerate(inputs, 1):
        if max(len(each.src), len(each.prefix or ""), len(each.ref or "")) > options.max_line_length:
            raise Refusal(413, f"input:{number}: longer than {options.max_line_length} characters.")


async def _answer(served: ServedModel, lines: Sequence[Line], wishes: Wishes, batcher: Batcher) -> Response:
    if wishes.attention and len(lines) > 1:
        raise Refusal(413, "`attention` is for one input at a time.")
    with served.in_use():
        model = await served.load()
        lexicon = model.lines.lexicon
        if not lexicon.src.is_text and lines[0].content is None:  # a path would name the server's files
            raise Refusal(415, f"Model {served.entry.id} reads files; upload one to translate_file.")
        if lexicon.src.is_text and lines[0].content is not None:
            raise Refusal(415, f"Model {served.entry.id} reads text; send it as JSON to translate.")
        if wishes.beam_size and model.job.mbr:
            raise Refusal(400, f"Model {served.entry.id} chooses among samples, so it has no beam_size.")
        if wishes.attention and not model.has_attention:
            raise Refusal(400, f"Model {served.entry.id} has no attention.")
        changes = wishes.model_dump(include={"n_best", "beam_size", "max_length"}, exclude_none=True)
        job = model.job_with(changes | ({"report_align": True} if wishes.attention else {}))
        results = await batcher.translate(model.lines, job, lines)
    if unfit := [number for number, result in enumerate(results, 1) if not result.fits]:
        raise Refusal(413, f"input:{unfit[0]}: too large for {model.lines.size_limit}.")

    def reply() -> Response:
        sources = [line.source for line in lines]
        return JSONResponse(answers(sources, results, lexicon, model.job.attention, wishes.attention))

    return await asyncio.to_thread(reply) if job.attention else reply()  # large enough to stall the others
