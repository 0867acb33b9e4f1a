"""The application: routes that every server has, around those of its models."""

from collections.abc import Iterable
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from onmtlite import __version__
from onmtlite.serving.bodies import explain
from onmtlite.serving.guard import Failure, Guard
from onmtlite.serving.meters import Meters
from onmtlite.serving.options import HttpOptions
from onmtlite.serving.pages import openapi_page


def guarded_app(
    routers: Iterable[APIRouter], options: HttpOptions, meters: Meters, failure: Failure, lifespan: Any = None
) -> FastAPI:
    app = FastAPI(title="onmtlite", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    health_paths = {"/health", f"{options.root}/health"}
    app.add_middleware(Guard, options=options, open_paths=health_paths, meters=meters, failure=failure)
    # Only for the OpenAPI page's Authorize button; the guard does the checking.
    described = [Depends(HTTPBearer(auto_error=False))] if options.token else []
    for router in (*routers, openapi_page()):
        app.include_router(router, dependencies=described)

    async def health() -> dict[str, str]:
        return {"status": "ok"}

    for path in sorted(health_paths):
        app.get(path)(health)
        app.head(path, include_in_schema=False)(health)

    @app.get("/metrics", response_class=Response, dependencies=described)
    async def metrics() -> Response:
        """In Prometheus's text format."""
        return Response(generate_latest(meters.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        return failure(error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(_: Request, error: RequestValidationError) -> Response:
        return failure(400, explain(error.errors()))

    return app
