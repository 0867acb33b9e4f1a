"""Running an application on a port until a signal comes."""

import asyncio
import ipaddress
import logging
import os
import signal
import socket
from threading import Timer
from types import FrameType

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from onmtlite.errors import UserError
from onmtlite.serving.options import HEADER_SECONDS, IDLE_SECONDS, HttpOptions

logger = logging.getLogger(__name__)

EXIT_SECONDS = 3  # after -shutdown_timeout, for the workers to finish their steps


def serve(app: FastAPI, options: HttpOptions) -> None:
    """After SIGTERM or Ctrl-C, it accepts no more requests, and returns once it has answered the rest."""
    server = HttpServer(app, options)
    for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn sends the signal again when it has drained
        signal.signal(number, server.handle_exit)
    with listen(options) as listener:
        host, port = listener.getsockname()[:2]
        if not (options.token or ipaddress.ip_address(host).is_loopback):
            logger.warning("Anyone who can reach %s can use this server; see -token.", host)
        logger.info("Serving on http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        server.run([listener])
    logger.info("Stopped.")


class HttpServer(uvicorn.Server):
    def __init__(self, app: FastAPI, options: HttpOptions) -> None:
        config = uvicorn.Config(
            app,
            http=_HeaderDeadlineProtocol,
            log_config=None,
            access_log=False,  # it would hold tokens
            ws="none",
            lifespan="on",
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=options.shutdown_timeout,
        )
        super().__init__(config)
        # Some work has no steps to end between: an encoder's pass, a search in CTranslate2, loading a model.
        self._deadline = Timer(options.shutdown_timeout + EXIT_SECONDS, _exit_now)
        self._deadline.daemon = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        is_first = not self.should_exit
        super().handle_exit(sig, frame)
        if is_first:
            self._deadline.start()


def _exit_now() -> None:
    logger.warning("Stopped, with a step still running.")
    os._exit(0)


class _HeaderDeadlineProtocol(H11Protocol):
    """uvicorn's own waits for ever on a new connection, and on a header that has begun."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_header(HEADER_SECONDS)

    def on_response_complete(self) -> None:
        self._expect_header(IDLE_SECONDS)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._deadline:
            self._deadline.cancel()

    def _expect_header(self, seconds: float) -> None:
        last_request = self.cycle

        def close_unless_asked() -> None:
            if self.cycle is last_request:
                self.transport.close()

        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(seconds, close_unless_asked)


def listen(options: HttpOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.ip else socket.AF_INET
    try:
        listener = socket.create_server((options.ip, options.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UserError(f"Cannot listen on -ip {options.ip} -port {options.port}: {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply would wait 40 ms
    return listener
