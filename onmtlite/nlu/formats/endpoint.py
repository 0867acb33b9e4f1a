"""Training data from an HTTP server."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from onmtlite.errors import UserError
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.formats.reading import not_empty, read_into
from onmtlite.nlu.formats.text import decode
from onmtlite.nlu.training_data import TrainingData
from onmtlite.options import Options

TIMEOUT_SECONDS = 60


class _BasicAuth(Options):
    username: str
    password: str


class Endpoint(Options):
    """The keys of an endpoint in Rasa."""

    url: str = Field(pattern="^https?://")
    params: dict[str, str | int] = {}
    headers: dict[str, str] = {}
    basic_auth: _BasicAuth | None = None
    token: str | None = None
    token_name: str = "token"


def fetch_data(given: str | Mapping[str, Any]) -> TrainingData:
    """One GET, whose body is read like a data file. Messages leave out the query and passwords."""
    import requests

    try:
        endpoint = Endpoint.model_validate({"url": given} if isinstance(given, str) else given)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"The training data endpoint's {first['loc'][0]} is wrong: {first['msg']}.") from None
    name, auth = "the training data endpoint", endpoint.basic_auth
    try:
        address = urlsplit(endpoint.url)
        name = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path}"
        reply = requests.get(
            endpoint.url,
            params=endpoint.params | ({endpoint.token_name: endpoint.token} if endpoint.token else {}),
            headers=endpoint.headers,
            auth=(auth.username, auth.password) if auth else None,
            timeout=TIMEOUT_SECONDS,
        )
    except (requests.RequestException, ValueError) as error:
        raise UserError(f"Cannot get training data from {name}: {type(error).__name__}.") from None
    if not reply.ok:
        raise UserError(f"Cannot get training data from {name}: {reply.status_code} {reply.reason}.")
    collector = Collector(opens_files=False)  # a server has no say in which local files are read
    read_into(collector, decode(reply.content, name), name)
    return not_empty(collector.data(), name)
