"""What each fallback threshold would catch, and what it would cost."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

Verdict = Literal["right", "wrong", "out of scope"]

FALSE_FALLBACKS = 0.02  # the share of the examples in scope that a suggested threshold may cost
_MIN_EXAMPLES = round(1 / FALSE_FALLBACKS)


@dataclass
class FallbackTradeOff:
    """The confidence in each example's best intent, by how that intent turned out."""

    confidences: dict[Verdict, list[float]] = field(default_factory=dict)

    def add(self, verdict: Verdict, *confidences: float) -> None:
        self.confidences.setdefault(verdict, []).extend(confidences)

    def fallback_shares(self, threshold: float) -> dict[Verdict, float]:
        return {
            verdict: bisect_left(sorted(own), threshold) / len(own)
            for verdict, own in self.confidences.items()
        }

    def suggestion(self) -> float | None:
        """The highest one that keeps to FALSE_FALLBACKS. None if the examples are too few to tell."""
        right = sorted(self.confidences.get("right", ()))
        allowed = int(FALSE_FALLBACKS * (len(right) + len(self.confidences.get("wrong", ()))))
        return (
            math.floor(100 * right[allowed]) / 100 if len(right) >= max(_MIN_EXAMPLES, allowed + 1) else None
        )

    def advice(self) -> str:
        if (threshold := self.suggestion()) is None:
            return f"Suggesting a fallback threshold takes {_MIN_EXAMPLES} examples whose intent is right."
        shares = self.fallback_shares(threshold)
        names: dict[Verdict, str] = {
            "right": "right intents",
            "wrong": "wrong intents",
            "out of scope": "the examples that are out of scope",
        }
        caught = ", ".join(
            f"{shares[verdict]:.1%} of {name}" for verdict, name in names.items() if verdict in shares
        )
        return (
            "If the model was not trained on these examples, give FallbackClassifier "
            f"`threshold: {threshold}` and `ambiguity_threshold: 0`. Then these fall back: {caught}."
        )
