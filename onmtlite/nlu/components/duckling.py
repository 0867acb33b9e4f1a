"""Dates, numbers and amounts from a Duckling server."""

import json
import logging
import os
import re
from datetime import datetime
from functools import cached_property
from time import time
from typing import Any
from urllib.parse import urlencode
from zoneinfo import available_timezones

from pydantic import Field, field_validator

from onmtlite.errors import UserError
from onmtlite.io.storage import without_secrets
from onmtlite.nlu import kinds
from onmtlite.nlu.config.building import spelling
from onmtlite.nlu.kinds import add_entities
from onmtlite.nlu.message import Entity, Message
from onmtlite.registry import nlu_components

logger = logging.getLogger(__name__)

URL_VARIABLE = "RASA_DUCKLING_HTTP_URL"
DEFAULT_ZONE = "America/Los_Angeles"  # Duckling's, wherever its server stands
_SCHEMES = ("http://", "https://")
_LOCALE = re.compile(r"(?P<language>[a-z]{2})(?:[-_][a-z]{4})?(?:[-_](?P<region>[a-z]{2}))?\b", re.IGNORECASE)


@nlu_components.register("DucklingEntityExtractor")
class DucklingEntityExtractor(kinds.EntityExtractor):
    class Options(kinds.EntityExtractor.Options):
        url: str | None = Field(None, description=f"The server; ${URL_VARIABLE} overrides it.")
        dimensions: list[str] | None = Field(None, description="What to find, such as time; None is all.")
        locale: str | None = Field(None, description="Such as en_GB; None goes by the language.")
        timezone: str | None = Field(None, description=f"Such as Europe/Oslo; None is {DEFAULT_ZONE}.")
        timeout: float = Field(3, gt=0, description="Seconds to wait for the server.")

        @field_validator("url")
        @classmethod
        def _is_http(cls, url: str | None) -> str | None:
            if url and not url.startswith(_SCHEMES):
                raise ValueError("it must start with http:// or https://")
            return url

    def provide_context(self) -> None:
        """Runs before training and after loading, so that mistakes are noticed before any message.

        Duckling reports none: it reads an unknown locale as English, and an unknown zone as UTC.
        """
        self._url()
        options = self.options
        if not self._locale:
            given = options.locale or self.language
            logger.warning("%s reads English, as %s is not a locale such as de or en_GB.", self.name, given)
        if options.timezone and options.timezone not in (zones := available_timezones()):
            logger.warning(
                "%s: %s is not a known time zone, so times will be in UTC.%s",
                *(self.name, options.timezone, spelling(options.timezone, zones)),
            )
        if not options.timezone and "time" in (options.dimensions or ["time"]):
            logger.warning("%s gives times in %s; set `timezone` for another zone.", self.name, DEFAULT_ZONE)

    @cached_property
    def _locale(self) -> dict[str, str]:
        """Duckling takes a language and region only as `locale=xx_YY`, and a language alone as `lang=XX`."""
        if not (found := _LOCALE.match(self.options.locale or self.language)):
            return {}
        language = found["language"].lower()
        language = "nb" if language == "no" else language  # its code for Norwegian
        region = found["region"]
        return {"locale": f"{language}_{region.upper()}"} if region else {"lang": language.upper()}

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
                "Duckling at %s gave no usable answer (%r), so its entities are missing.",
                without_secrets(url),
                error,
            )
            found = []
        add_entities(message, found, self.name)

    def _form(self, message: Message) -> bytes:
        options = self.options
        form = {
            "text": message.text,
            **self._locale,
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
