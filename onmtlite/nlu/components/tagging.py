"""What the entity extractors share."""

from collections.abc import Iterable

from pydantic import Field

from onmtlite import options
from onmtlite.nlu.message import Entity, Message


class TaggingOptions(options.Options):
    BILOU_flag: bool = Field(True, description="Also tag an entity's last word, and entities of one word.")
    split_entities_by_comma: bool | dict[str, bool] = Field(
        True, description="End an entity at a comma between its words; for all types, or for each."
    )


def add_entities(message: Message, entities: Iterable[Entity], extractor: str) -> None:
    found = [entity | {"extractor": extractor} for entity in entities]
    message.set("entities", [*(message.get("entities") or ()), *found], add_to_output=True)
