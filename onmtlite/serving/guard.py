"""What every request passes first: the token, the limits, the metrics, and a watch on its client."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from secrets import compare_digest

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onmtlite.errors import UserError
from onmtlite.io.storage import without_secrets
from onmtlite.serving.options import BODY_SECONDS, HttpOptions

logger = logging.getLogger(__name__)

Failure = Callable[[int, str], Response]  # a status and a message, in the JSON that clients expect

_CLIENT_LEFT = 499
_ADVICE = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 408: {"Connection": "close"}}


class Refusal(UserError):
    """A request that gets this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ServerMetrics:
    """What /metrics reports, for Prometheus."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "onmtlite_requests",
            "Requests; 499 is a client that left.",
            ["route", "status"],
            registry=registry,
        )
        self.seconds = Histogram("onmtlite_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.queue = Gauge("onmtlite_queue_depth", "POST requests being served.", registry=registry)
        self.batch_lines = Histogram(
            "onmtlite_batch_lines",
            "Inputs that a worker took at once.",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=registry,
        )
        self.models_loaded = Gauge("onmtlite_models_loaded", "Models in memory.", registry=registry)


def check_token(request: Request, token: str | None, from_body: str | None = None) -> None:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = bearer.strip() if scheme.lower() == "bearer" else request.query_params.get("token", from_body)
    # In a query, a + that was not escaped arrives as a space.
    if token and not compare_digest(*(each.replace(" ", "+").encode() for each in (offered or "", token))):
        raise Refusal(401, "Give the server's token as `Authorization: Bearer TOKEN` or ?token=TOKEN.")


class Guard:
    """ASGI middleware. It also turns errors into replies, and counts them all."""

    def __init__(
        self,
        app: ASGIApp,
        options: HttpOptions,
        open_paths: Collection[str],
        metrics: ServerMetrics,
        failure_at: Callable[[str], Failure],
    ) -> None:
        self._app, self._options, self._open_paths = app, options, open_paths
        self._metrics, self._failure_at = metrics, failure_at
        self._depth = 0
        metrics.queue.set_function(lambda: self._depth)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status, failure = time.perf_counter(), _CLIENT_LEFT, self._failure_at(scope["path"])

        async def note_and_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._serve(Request(scope, receive), note_and_send)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # by uvicorn, after -shutdown_timeout
            if status == _CLIENT_LEFT:
                await failure(503, "The server is shutting down.")(scope, receive, note_and_send)
        except Exception as error:
            await self._reply_to(error, failure)(scope, receive, note_and_send)
        # The route's pattern, as a label of the client's choosing would let the metrics grow without end.
        route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - started
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(seconds)
        if self._options.debug:
            logger.info("%s %r: %d in %.3f s", scope["method"], scope["path"], status, seconds)

    def _reply_to(self, error: Exception, failure: Failure) -> Response:
        if not isinstance(error, UserError):
            logger.error("A request failed unexpectedly.", exc_info=error)
            return failure(500, "The server failed unexpectedly; its log says why.")
        status = error.status if isinstance(error, Refusal) else 400
        reply = failure(status, without_secrets(str(error)).encode(errors="backslashreplace").decode())
        reply.headers.update(_ADVICE.get(status, {}))
        return reply

    async def _serve(self, request: Request, send: Send) -> None:
        if request.scope["path"] not in self._open_paths:
            check_token(request, self._options.token)
        if request.method in ("GET", "HEAD"):
            await self._app(request.scope, request.receive, send)
            return
        self._check_size(int(request.headers.get("content-length", 0)))
        if self._depth >= self._options.max_queue:
            raise Refusal(429, f"{self._depth} requests are waiting; try again soon.")
        self._depth += 1
        try:
            await self._answer_unless_left(request, await self._body(request), send)
        finally:
            self._depth -= 1

    def _check_size(self, size: int) -> None:
        if size > self._options.max_body:
            raise Refusal(413, f"The body is larger than {self._options.max_body} bytes.")

    async def _body(self, request: Request) -> bytes:
        body, loop = bytearray(), asyncio.get_running_loop()
        try:
            async with asyncio.timeout(BODY_SECONDS) as patience:
                async for part in request.stream():
                    body += part
                    self._check_size(len(body))
                    patience.reschedule(loop.time() + BODY_SECONDS)
        except TimeoutError:
            raise Refusal(408, f"No more of the body came for {BODY_SECONDS} seconds.") from None
        return bytes(body)

    async def _answer_unless_left(self, request: Request, body: bytes, send: Send) -> None:
        async def whole_body() -> Message:
            return {"type": "http.request", "body": body}

        answering = asyncio.ensure_future(self._app(request.scope, whole_body, send))
        leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can come
        try:
            await asyncio.wait((answering, leaving), return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            was_cancelled = answering.cancel()
        if not was_cancelled:
            answering.result()
