"""Running an application on a port until a signal comes."""

import ipaddress
import logging
import signal
import socket

import uvicorn
from fastapi import FastAPI

from onmtlite.errors import UserError
from onmtlite.serving.options import HttpOptions

logger = logging.getLogger(__name__)

_DRAIN_SECONDS = 120
_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection


def serve(app: FastAPI, options: HttpOptions) -> None:
    """After SIGTERM or Ctrl-C, it accepts no more requests, and returns once it has answered the rest."""
    server = server_of(app)
    for number in (signal.SIGTERM, signal.SIGINT):  # uvicorn sends the signal again when it has drained
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    with listen(options) as listener:
        host, port = listener.getsockname()[:2]
        if not (options.token or ipaddress.ip_address(host).is_loopback):
            logger.warning("Anyone who can reach %s can use this server; see -token.", host)
        logger.info("Serving on http://%s:%d/", f"[{host}]" if ":" in host else host, port)
        server.run([listener])
    logger.info("Stopped.")


def server_of(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # it would hold tokens
        ws="none",
        lifespan="on",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    return uvicorn.Server(config)


def listen(options: HttpOptions) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.ip else socket.AF_INET
    try:
        listener = socket.create_server((options.ip, options.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UserError(f"Cannot listen on -ip {options.ip} -port {options.port}: {reason}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply would wait 40 ms
    return listener
