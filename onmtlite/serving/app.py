"""What translation and NLU servers share: the routes around those of their models, and JSON bodies."""

import codecs
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from onmtlite import __version__
from onmtlite.serving.guard import Failure, Guard, Refusal, ServerMetrics
from onmtlite.serving.options import HttpOptions
from onmtlite.serving.pages import openapi_page

Content = TypeVar("Content")


class JsonBody(Generic[Content]):
    """Read under any content type, since OpenNMT's and Rasa's clients often send none."""

    def __init__(self, kind: type[Content] | Any, example: object) -> None:
        self._adapter: TypeAdapter[Content] = TypeAdapter(kind)
        schema = self._adapter.json_schema()
        if definitions := schema.pop("$defs", None):  # a list's item, which OpenAPI would not find there
            (schema["items"],) = definitions.values()
        content = {"application/json": {"schema": schema, "example": example}}
        self.openapi = {"requestBody": {"required": True, "content": content}}

    async def read(self, request: Request, or_form: bool = False) -> Content:
        try:
            if or_form and not (await request.body()).lstrip().startswith(b"{"):
                return self._adapter.validate_python({**request.query_params, **await request.form()})
            return self._adapter.validate_json((await request.body()).removeprefix(codecs.BOM_UTF8))
        except ValidationError as error:
            problems = error.errors(include_input=False)
        if problems[0]["type"] == "too_long":
            raise Refusal(413, f"There are more than {problems[0]['ctx']['max_length']} inputs.")
        raise Refusal(400, _explain(problems, "body"))


def attachment(content: bytes, name: str) -> Response:
    """For saving only: a browser must not show a client's HTML as one of this server's pages."""
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, media_type="application/octet-stream", headers=headers)


def guarded_app(
    routers: Iterable[APIRouter],
    options: HttpOptions,
    metrics: ServerMetrics,
    failure: Failure,
    lifespan: Any = None,
    open_paths: Collection[str] = (),
    failures_under: Mapping[str, Failure] | None = None,
) -> FastAPI:
    """Health and the `open_paths` need no token. Paths with some prefixes may have failures of their own."""

    def failure_at(path: str) -> Failure:
        return next((own for start, own in (failures_under or {}).items() if path.startswith(start)), failure)

    app = FastAPI(title="onmtlite", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    health_paths = {"/health", f"{options.root}/health"}
    app.add_middleware(
        Guard,
        options=options,
        open_paths={*health_paths, *open_paths},
        metrics=metrics,
        failure_at=failure_at,
    )
    if options.cors_origins:  # outside the guard, as a browser sends no token with its preflight request
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.cors_origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Content-Disposition"],
        )
    # Only for the OpenAPI page's Authorize button; the guard does the checking.
    described = [Depends(HTTPBearer(auto_error=False))] if options.token else []
    for router in (*routers, openapi_page()):
        app.include_router(router, dependencies=described)

    async def health() -> dict[str, str]:
        return {"status": "ok"}

    for path in sorted(health_paths):
        app.get(path)(health)
        app.head(path, include_in_schema=False)(health)

    @app.get("/metrics", name="metrics", response_class=Response, dependencies=described)
    async def prometheus() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        return failure_at(request.scope["path"])(error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        return failure_at(request.scope["path"])(400, _explain(error.errors()))

    return app


def _explain(problems: Sequence[Mapping[str, Any]], *start: str) -> str:
    return f"{'.'.join(map(str, (*start, *problems[0]['loc'])))}: {problems[0]['msg']}."
