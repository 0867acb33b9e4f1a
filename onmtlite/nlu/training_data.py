"""Examples, with the synonyms, regexes, lookup tables and responses that go with them."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from onmtlite.nlu.message import Message

logger = logging.getLogger(__name__)


@dataclass
class TrainingData:
    training_examples: list[Message] = field(default_factory=list)
    # Text → value, from synonym blocks and from inline annotations whose value differs from their text.
    entity_synonyms: dict[str, str] = field(default_factory=dict)
    # Each has `name` and `pattern`, which compiles. A name may have several.
    regex_features: list[dict[str, str]] = field(default_factory=list)
    # Each has `name` and `elements`, a list of strings. Lookup files have been read.
    lookup_tables: list[dict[str, Any]] = field(default_factory=list)
    # `utter_faq/hours` → its variants.
    responses: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # The texts in `entity_synonyms` that only annotations give. Each holds for its annotation's type alone.
    inline_synonyms: set[str] = field(default_factory=set)

    @property
    def declared_synonyms(self) -> dict[str, str]:
        """Those of synonym blocks, which hold for every entity type."""
        return {
            text: value for text, value in self.entity_synonyms.items() if text not in self.inline_synonyms
        }

    @property
    def intent_examples(self) -> list[Message]:
        return [example for example in self.training_examples if example.get("intent")]

    @property
    def entity_examples(self) -> list[Message]:
        return [example for example in self.training_examples if example.get("entities")]

    @property
    def response_examples(self) -> list[Message]:
        return [example for example in self.training_examples if example.get("intent_response_key")]

    @property
    def intents(self) -> Counter[str]:
        """How many examples each has. `faq/hours` counts as `faq`."""
        return Counter(example.get("intent") for example in self.intent_examples)

    @property
    def retrieval_intents(self) -> Counter[str]:
        return Counter(example.get("intent") for example in self.response_examples)

    @property
    def response_keys(self) -> Counter[str]:
        return Counter(example.get("intent_response_key") for example in self.response_examples)

    @property
    def entities(self) -> Counter[str]:
        """How many annotations each type has."""
        return self._annotated("entity")

    @property
    def entity_roles(self) -> Counter[str]:
        return self._annotated("role")

    @property
    def entity_groups(self) -> Counter[str]:
        return self._annotated("group")

    def pattern_names(self, parts: Collection[str]) -> set[str]:
        """The names of the `regexes`, of the `lookups`, or of both."""
        patterns = {"regexes": self.regex_features, "lookups": self.lookup_tables}
        return {pattern["name"] for part in parts for pattern in patterns.get(part, ())}

    def validate(self) -> None:
        """Warn of labels that are too rare to learn, and of retrieval intents without an answer."""
        intents, entities = self.intents, self.entities
        unanswered = {key for key in self.response_keys if not self.responses.get(f"utter_{key}")}
        for example in self.training_examples:
            where = f"{example.place}: " if example.place else ""
            if intents[example.get("intent")] == 1:
                logger.warning("%sthe intent %s has only this example.", where, example.get("intent"))
            for entity in example.get("entities", []):
                if entities[entity["entity"]] == 1:
                    logger.warning("%sthe entity %s has only this example.", where, entity["entity"])
            if (key := example.get("intent_response_key")) in unanswered:
                unanswered.remove(key)
                logger.warning("%sneither the data nor the domain has the response utter_%s.", where, key)

    def print_stats(self) -> None:
        """To the log."""
        counts = {
            "examples": len(self.training_examples),
            "intents": len(self.intents),
            "retrieval keys": len(self.response_keys),
            "responses": len(self.responses),
            "entities": self.entities.total(),
            "synonyms": len(self.entity_synonyms),
            "regexes": len(self.regex_features),
            "lookup entries": sum(len(table["elements"]) for table in self.lookup_tables),
        }
        logger.info("Data: %s.", ", ".join(f"{name} {count}" for name, count in counts.items() if count))
        kinds = {"Intents": self.intents, "Entity types": self.entities}
        for kind, labels in (kinds | {"Roles": self.entity_roles, "Groups": self.entity_groups}).items():
            if labels:
                logger.info("%s (%d): %s.", kind, len(labels), listed(labels))

    def _annotated(self, key: str) -> Counter[str]:
        annotations = (entity for example in self.entity_examples for entity in example.get("entities"))
        return Counter(entity[key] for entity in annotations if key in entity)


def listed(names: Iterable[str], limit: int = 10) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:limit]) + (f" and {len(ordered) - limit} more" if ordered[limit:] else "")
