"""Examples, with the synonyms, regexes, lookup tables and responses that go with them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from onmtlite.nlu.message import Message


@dataclass
class TrainingData:
    training_examples: list[Message] = field(default_factory=list)
    # Text → value, from synonym blocks and from annotations whose value differs from their text.
    entity_synonyms: dict[str, str] = field(default_factory=dict)
    # Each has `name` and `pattern`, which compiles. A name may have several.
    regex_features: list[dict[str, str]] = field(default_factory=list)
    # Each has `name` and `elements`, a list of strings. Lookup files have been read.
    lookup_tables: list[dict[str, Any]] = field(default_factory=list)
    # `utter_faq/hours` → its variants.
    responses: dict[str, list[dict[str, Any]]] = field(default_factory=dict)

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

    def _annotated(self, key: str) -> Counter[str]:
        annotations = (entity for example in self.entity_examples for entity in example.get("entities"))
        return Counter(entity[key] for entity in annotations if key in entity)
