"""Schemas as plain data. Options are declared beside components, and importing those takes seconds."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo

from onmtlite.options.schema import Option, Schema

_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}
_LIMITS = ("ge", "gt", "le", "lt", "min_length", "max_length", "pattern")


def dump_catalog(schemas: Mapping[str, Schema]) -> str:
    """JSON with a line for each option."""
    blocks = (
        f'"{command}": [\n' + ",\n".join(json.dumps(_describe(option)) for option in schema.values()) + "\n]"
        for command, schema in schemas.items()
    )
    return "{\n" + ",\n".join(blocks) + "\n}\n"


def load_schema(catalog: str, command: str) -> Schema:
    return Schema(map(_rebuild, json.loads(catalog)[command]))


def _describe(option: Option) -> dict[str, Any]:
    field = option.field
    has_literals = get_origin(option.value_type) is Literal
    each = get_args(option.value_type)[1] if get_origin(option.value_type) is Annotated else None
    plain = {
        "name": option.name,
        "heading": option.heading,
        "type": list(option.choices) if has_literals else option.scalar_type.__name__,
        "list": option.is_list,
        "components": option.components,
        "field": {"description": field.description}
        | ({} if field.is_required() else {"default": field.default})
        | _limits(field.metadata),
        "each": _limits(each.metadata) if isinstance(each, FieldInfo) else {},
    }
    return {key: value for key, value in plain.items() if value}


def _limits(metadata: list[Any]) -> dict[str, Any]:
    return {key: getattr(limit, key) for limit in metadata for key in _LIMITS if hasattr(limit, key)}


def _rebuild(plain: Mapping[str, Any]) -> Option:
    kind = plain["type"]
    value: Any = _TYPES[kind] if isinstance(kind, str) else Literal[tuple(kind)]
    if "each" in plain:
        value = Annotated[value, Field(**plain["each"])]
    field = Field(**plain["field"])
    field.annotation = list[value] if plain.get("list") else value
    return Option(plain["name"], field, plain["heading"], tuple(plain.get("components", ())))
