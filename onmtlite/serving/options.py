"""The server's own options, and the limits of what a client may ask."""

import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from onmtlite.options import Options

TOKEN_VARIABLE = "ONMTLITE_TOKEN"
MOST_MODELS = 32  # no clone is made beyond these
HEADER_SECONDS = 10  # that a new connection has to send a whole header
IDLE_SECONDS = 75  # the same after a reply; longer than load balancers keep an idle connection
BODY_SECONDS = 30  # that a client may be silent while it sends a body
MOST_OUTPUT_CHARACTERS = 10_000  # in an output whose attention is asked for
MOST_CLONE_BYTES = 10_000
MOST_ATTENTION_WEIGHTS = 500_000  # in one reply
DOWNLOAD_SECONDS, MOST_DOWNLOAD_BYTES = 1800, 64 << 20  # for the translated files that wait to be fetched
MOST_FROM_CLIENTS = {"beam_size": 32, "n_best": 32, "mbr": 128, "max_length": 1024, "batch_size": 8192}


class ServedOptions(Options):
    """Models."""

    model: list[str] = Field(
        [],
        description="A checkpoint, a -save_model prefix for its newest, or a pretrained model; several are "
        "an ensemble. Or an NLU model, or a folder of them.",
    )
    model_id: int = Field(0, description="The `id` by which requests name it.")
    model_config_file: str | None = Field(
        None, description="Instead, a JSON file that lists models, as for OpenNMT-py's server."
    )
    languages: list[str] = Field(
        [], description="The codes of its source and target language, which turn on LibreTranslate's routes."
    )

    allow: list[str] = Field([], description="Modules or packages whose components an NLU model may run.")

    def idle(self) -> set[str]:
        return set() if self.model else {"model_id", "languages"}

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.model) == bool(self.model_config_file):
            raise ValueError("Give either a checkpoint as -model, or a list of models as -config conf.json")
        if len(self.languages) not in (0, 2):
            raise ValueError("-languages takes a source and a target language, such as en de")
        return self


class HttpOptions(Options):
    """Server."""

    ip: str = Field("127.0.0.1", min_length=1, description="The address to listen on; 0.0.0.0 is all.")
    port: int = Field(
        5000, ge=0, lt=65536, description="Its port; 0 takes a free one. For NLU, the default is 5005."
    )
    url_root: str = Field(
        "/translator", pattern=r"^[\w./~-]*$", description="What the paths of OpenNMT's routes start with."
    )
    token: str | None = Field(
        None,
        min_length=1,
        description=f"Every route but health and the page needs it. By default, ${TOKEN_VARIABLE}.",
    )
    cors_origins: list[str] = Field(
        [], description="Origins such as https://example.org whose pages may call the server; * is all."
    )
    debug: bool = Field(False, description="Log each request's path, status and time.")
    workers: int = Field(
        0, ge=0, le=256, description="Batches of similar cost decoded at once; 0 suits the cores."
    )
    max_body: int = Field(8 << 20, gt=0, description="Bytes in a request; more get 413.")
    max_document: int = Field(
        256 << 10, gt=0, description="Bytes in a document, or in LibreTranslate's `q`; more get 413."
    )
    max_lines: int = Field(1000, gt=0, description="Inputs in a request; more get 413.")
    max_line_length: int = Field(10000, gt=0, description="Characters in an input; more get 413.")
    max_line_cost: int = Field(
        500, gt=0, description="The cost of an input, in short sentences; more gets 413."
    )
    max_cost: int = Field(100_000, gt=0, description="The cost of a request; more gets 413.")
    max_queue: int = Field(256, gt=0, description="POST requests being served at once; more get 429.")
    shutdown_timeout: int = Field(
        25,
        ge=0,
        le=86400,
        description="Seconds that requests have to finish after SIGTERM; then they get 503.",
    )

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: list[str]) -> list[str]:
        origins = [origin.rstrip("/").lower() for origin in origins]
        if not all(re.fullmatch(r"\*|[a-z-]+://[^/*\s]+", origin) for origin in origins):
            raise ValueError("an origin is a scheme, a host and any port, such as https://example.org")
        return origins

    @property
    def root(self) -> str:
        return f"/{self.url_root.strip('./')}".rstrip("/")
