"""JSON bodies under any content type, since OpenNMT's and Rasa's clients often send none."""

import codecs
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from fastapi import Request
from pydantic import TypeAdapter, ValidationError

from onmtlite.serving.refusal import Refusal

Content = TypeVar("Content")


class JsonBody(Generic[Content]):
    def __init__(self, kind: type[Content]) -> None:
        self._adapter = TypeAdapter(kind)
        schema = self._adapter.json_schema()
        if definitions := schema.pop("$defs", None):  # a list's item, which OpenAPI would not find there
            (schema["items"],) = definitions.values()
        self.openapi = {
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}
        }

    async def read(self, request: Request) -> Content:
        try:
            return self._adapter.validate_json((await request.body()).removeprefix(codecs.BOM_UTF8))
        except ValidationError as error:
            raise Refusal(400, explain(error.errors(include_input=False), "body")) from None


def explain(problems: Sequence[Mapping[str, Any]], *start: str) -> str:
    return f"{'.'.join(map(str, (*start, *problems[0]['loc'])))}: {problems[0]['msg']}."
