"""Training data from an HTTP server."""

from base64 import b64encode
from collections.abc import Mapping
from functools import partial
from http.client import HTTPException, IncompleteRead
from typing import Any
from urllib.parse import urlencode, urlsplit
from urllib.request import Request, urlopen

from pydantic import Field, ValidationError

from onmtlite.errors import UserError
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.reading import not_empty, read_into
from onmtlite.nlu.formats.text import PART_BYTES, decode
from onmtlite.nlu.training_data import TrainingData
from onmtlite.options import Options

TIMEOUT_SECONDS = 60


class _BasicAuth(Options):
    username: str
    password: str


class Endpoint(Options):
    """The keys of an endpoint in Rasa."""

    url: str = Field(pattern="^https?://[^/@]+(/|$)")
    params: dict[str, str | int] = Field({})
    headers: dict[str, str] = Field({})
    basic_auth: _BasicAuth | None = None
    token: str | None = None
    token_name: str = "token"

    @property
    def name(self) -> str:
        """Without the query, which may hold a token."""
        return self.url.partition("?")[0]

    def request(self) -> Request:
        address = urlsplit(self.url)
        added = urlencode(self.params | ({self.token_name: self.token} if self.token else {}))
        request = Request(address._replace(query="&".join(filter(None, [address.query, added]))).geturl())
        headers = dict(self.headers)
        if self.basic_auth:
            login = f"{self.basic_auth.username}:{self.basic_auth.password}"
            headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        for key, value in headers.items():
            request.add_unredirected_header(key, value)  # they may be secrets, meant for this server
        return request


def fetch_data(given: str | Mapping[str, Any], encoding: str = "utf-8") -> TrainingData:
    """One GET, whose body is read like a data file."""
    try:
        endpoint = Endpoint.model_validate({"url": given} if isinstance(given, str) else given)
    except ValidationError as error:
        first = error.errors()[0]
        problem = "write it as http(s)://HOST/PATH" if first["loc"] == ("url",) else first["msg"]
        raise UserError(f"The training data endpoint's {first['loc'][0]} is wrong: {problem}.") from None
    try:
        with urlopen(endpoint.request(), timeout=TIMEOUT_SECONDS) as reply:
            text = decode(iter(partial(reply.read, PART_BYTES), b""), endpoint.name, encoding)
            if reply.length:
                raise IncompleteRead(b"", reply.length)  # reading in parts does not notice
    except (OSError, HTTPException, ValueError) as error:
        # The others' own messages may quote the token.
        cause = error if isinstance(error, OSError) else type(error).__name__
        raise UserError(f"Cannot get training data from {endpoint.name}: {cause}.") from None
    collector = Collector(opens_files=False)  # a server has no say in which local files are read
    read_into(collector, text, endpoint.name)
    return not_empty(collector.data(), endpoint.name)
