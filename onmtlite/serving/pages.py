"""The page at / and the OpenAPI page. Neither fetches anything from another host."""

from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse

_PRIVATE = {"Referrer-Policy": "no-referrer", "Cache-Control": "no-store"}  # the address may hold the token
# Swagger's parameters can only be JSON, so this function is put in by hand.
_PASS_TOKEN_ON = b"""requestInterceptor: request => {
    const token = new URLSearchParams(location.search).get("token"), address = new URL(request.url, location);
    if (token && !address.searchParams.has("token")) address.searchParams.set("token", token);
    return Object.assign(request, {url: address.href});
}, """


class Page:
    """One document, which needs no token: it holds nothing of the models, and asks for the token itself."""

    def __init__(self, name: str, root: str = "") -> None:
        folder = files("onmtlite.serving") / "page"
        html, style, script = (
            (folder / own).read_text("utf-8") for own in (f"{name}.html", "page.css", f"{name}.js")
        )
        self._html = Template(html).substitute(style=style, script=script, root=escape(root))
        self._policy = (
            f"default-src 'none'; connect-src 'self'; img-src blob: data:; media-src blob:; "
            f"style-src '{_digest(style)}'; "
            f"script-src '{_digest(script)}'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
        )

    async def response(self) -> HTMLResponse:
        return HTMLResponse(self._html, headers={"Content-Security-Policy": self._policy, **_PRIVATE})


def trial_page(root: str) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    router.add_api_route("/", Page("page", root).response, methods=["GET", "HEAD"], name="page")
    return router


def openapi_page() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/docs")
    async def docs(request: Request) -> HTMLResponse:
        query = f"?{urlencode({'token': token})}" if (token := request.query_params.get("token")) else ""
        page = get_swagger_ui_html(
            openapi_url=f"openapi.json{query}",
            title="onmtlite API",
            swagger_js_url=f"docs/swagger-ui-bundle.js{query}",
            swagger_css_url=f"docs/swagger-ui.css{query}",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )
        return HTMLResponse(
            bytes(page.body).replace(b"presets: [", _PASS_TOKEN_ON + b"presets: ["), headers=_PRIVATE
        )

    @router.get("/docs/{name}")
    async def swagger_file(name: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> FileResponse:
        return FileResponse(str(files("fastapi_swagger.resources") / name))

    return router


def _digest(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"
