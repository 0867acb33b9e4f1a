"""Dates, numbers and amounts from a Duckling server."""

import json
import logging
import os
from datetime import datetime
from time import time
from typing import Any
from urllib.parse import urlencode

from pydantic import Field, field_validator

from onmtlite.errors import UserError
from onmtlite.nlu import kinds
from onmtlite.nlu.kinds import add_entities
from onmtlite.nlu.message import Entity, Message
from onmtlite.nlu.pipeline_config import language_code
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

URL_VARIABLE = "RASA_DUCKLING_HTTP_URL"
_SCHEMES = ("http://", "https://")


@nlu_components.register("DucklingEntityExtractor")
class DucklingEntityExtractor(kinds.EntityExtractor):
    class Options(kinds.EntityExtractor.Options):
        url: str | None = Field(None, description=f"The server; ${URL_VARIABLE} overrides it.")
        dimensions: list[str] | None = Field(None, description="What to find, such as time; None is all.")
        locale: str | None = Field(None, description="Such as en_GB; None goes by the language.")
        timezone: str | None = Field(None, description="Such as Europe/Oslo; None is the server's.")
        timeout: float = Field(3, gt=0, description="Seconds to wait for the server.")

        @field_validator("url")
        @classmethod
        def _is_http(cls, url: str | None) -> str | None:
            if url and not url.startswith(_SCHEMES):
                raise ValueError("it must start with http:// or https://")
            return url

    def provide_context(self) -> None:
        """Runs before training and after loading, so that a missing URL is noticed before any message."""
        self._url()

    def _url(self) -> str:
        url = os.environ.get(URL_VARIABLE) or self.options.url or ""
        if not url.startswith(_SCHEMES):
            raise UserError(
                f"{self.name} needs its server's http:// or https:// URL as `url` or ${URL_VARIABLE}."
            )
        return url.rstrip("/")

    def process(self, message: Message, **context: Any) -> None:
        from http.client import HTTPException
        from urllib.request import urlopen

        url, wanted = f"{self._url()}/parse", self.options.dimensions
        try:
            with urlopen(url, self._form(message), self.options.timeout) as response:
                found = [
                    _entity(match) for match in json.load(response) if not wanted or match["dim"] in wanted
                ]
        except (OSError, HTTPException, ValueError, KeyError, TypeError, AttributeError) as error:
            # The intent and the other entities are still worth an answer.
            logger.error(
                "Duckling at %s gave no usable answer (%r), so its entities are missing.", url, error
            )
            found = []
        add_entities(message, found, self.name)

    def _form(self, message: Message) -> bytes:
        options = self.options
        form = {
            "text": message.text,
            "locale": options.locale,
            "lang": None if options.locale else language_code(self.language).upper(),
            "tz": options.timezone,
            "dims": json.dumps(options.dimensions) if options.dimensions else None,
            "reftime": _milliseconds(message.time),
        }
        return urlencode(
            {key: value for key, value in form.items() if value is not None}, errors="replace"
        ).encode()


def _milliseconds(moment: datetime | float | None) -> int:
    if moment is None:
        return int(1000 * time())
    return int(1000 * moment.timestamp() if isinstance(moment, datetime) else moment)


def _entity(match: dict[str, Any]) -> Entity:
    details = match["value"]
    value = details.get("value")
    if details.get("type") == "interval":
        value = {side: details.get(side, {}).get("value") for side in ("from", "to")}
    return {
        "entity": match["dim"],
        "start": int(match["start"]),
        "end": int(match["end"]),
        "text": match["body"],
        "value": value,
        "confidence": 1.0,
        "additional_info": details,
    }
