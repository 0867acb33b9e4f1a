"""OpenAI's routes for speech, so that its clients work with any audio model."""

from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from onmtlite.api.decoding import LoadedModel
from onmtlite.data.media.audio import SoundSource
from onmtlite.data.media.whisper import Task
from onmtlite.documents.formats.subtitles import TimedText, written_subtitles
from onmtlite.inference.job import Line, Listening
from onmtlite.inference.results import Result
from onmtlite.serving.answering import Answerer
from onmtlite.serving.guard import Refusal
from onmtlite.serving.options import MOST_OUTPUT_CHARACTERS
from onmtlite.serving.pool import ModelPool, ServedModel

ROOT = "/v1/audio"


class SpeechForm(BaseModel):
    file: UploadFile
    model: str = Field("", description="A model's id or name; any other stands for the first audio model.")
    language: str | None = Field(None, description="Whisper's code for it, such as en.")
    prompt: str = Field("", max_length=MOST_OUTPUT_CHARACTERS, description="Spellings for Whisper to follow.")
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: float = Field(0, ge=0, le=1)
    granularities: list[Literal["segment"]] = Field([], alias="timestamp_granularities[]")
    stream: Literal["false", "False"] = "false"


def failure(status: int, message: str) -> Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return JSONResponse({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)


def openai_routes(answerer: Answerer) -> APIRouter:
    router = APIRouter(prefix=ROOT, tags=["OpenAI"])

    async def answer(form: SpeechForm, task: Task | None) -> Response:
        served, style = await _audio_model(answerer.pool, form.model), form.response_format
        line = Line((form.file.filename or "").strip() or "the file", content=await form.file.read())
        listening = Listening(style not in ("json", "text"), form.language or None, task, form.prompt)
        if not (await served.load()).lines.lexicon.src.takes_prompts and (task or form.prompt):
            raise Refusal(400, f"Model {served.entry.id} is not Whisper, so it takes no prompt or task.")
        changes: dict[str, Any] = {"n_best": 1}
        if form.temperature:
            changes |= {"beam_size": 1, "random_sampling_topk": -1, "random_sampling_temp": form.temperature}

        def render(model: LoadedModel, line: Line, result: Result) -> Response:
            source, text = model.lines.lexicon.src, result.outputs[0].text.strip()
            assert isinstance(source, SoundSource)
            seconds = source.seconds(line.source, line.content)
            segments = result.segments or [TimedText(0.0, seconds, text)] * bool(text)
            if style == "json":
                return JSONResponse({"text": text})
            if style != "verbose_json":
                content = f"{text}\n" if style == "text" else "".join(written_subtitles(segments, style))
                return PlainTextResponse(content, headers={"X-Content-Type-Options": "nosniff"})
            listed = [{"id": number, **asdict(own)} for number, own in enumerate(segments)]
            about = {
                "task": task or model.lines.lexicon.prompt.get("task", "transcribe"),
                "duration": seconds,
            }
            return JSONResponse(about | {"language": result.language, "text": text, "segments": listed})

        return (await answerer.translate(served, [line], changes, render, listening=listening))[0]

    @router.post("/transcriptions")
    async def transcriptions(form: Annotated[SpeechForm, Form(media_type="multipart/form-data")]) -> Response:
        """A recording's text, or its subtitles."""
        return await answer(form, None)

    @router.post("/translations")
    async def translations(form: Annotated[SpeechForm, Form(media_type="multipart/form-data")]) -> Response:
        """The same in English, by Whisper."""
        return await answer(form, "translate")

    return router


async def _audio_model(pool: ModelPool, wanted: str) -> ServedModel:
    """Clients often send a fixed name, such as whisper-1."""
    models = list(pool.models.values())
    named = [own for own in models if wanted in (str(own.entry.id), own.entry.listed.get("name"))]
    for served in named or models:
        if not served.describe().get("data_type"):  # only a model that has been loaded says what it reads
            await served.load()
        if served.describe()["data_type"] == "audio":
            return served
    raise Refusal(400, f"{f'Model {wanted} does not read' if named else 'No model here reads'} recordings.")
