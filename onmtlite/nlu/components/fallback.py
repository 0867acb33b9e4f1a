"""Giving up on an intent that is not certain enough."""

from typing import Any

from pydantic import Field

from onmtlite.nlu import kinds
from onmtlite.nlu.component import Component
from onmtlite.nlu.message import FALLBACK_INTENT, Message
from onmtlite.registry import nlu_components


@nlu_components.register("FallbackClassifier")
class FallbackClassifier(Component):
    class Options(Component.Options):
        threshold: float = Field(0.3, ge=0, le=1, description="The least confidence of an accepted intent.")
        ambiguity_threshold: float = Field(0.1, ge=0, le=1, description="Its least lead over the runner-up.")

    @classmethod
    def required_components(cls) -> list[type[Component]]:
        return [kinds.IntentClassifier]

    def process(self, message: Message, **context: Any) -> None:
        ranking = message.get("intent_ranking") or []
        is_unsure = (message.get("intent") or {}).get("confidence", 0.0) < self.options.threshold
        lead = ranking[0]["confidence"] - ranking[1]["confidence"] if len(ranking) > 1 else 1.0
        if is_unsure or lead < self.options.ambiguity_threshold:
            fallback = {"name": FALLBACK_INTENT, "confidence": self.options.threshold}
            message.set("intent", fallback, add_to_output=True)
            message.set("intent_ranking", [dict(fallback), *ranking], add_to_output=True)
