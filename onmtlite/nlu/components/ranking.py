"""Writing confidences into a message."""

from collections.abc import Sequence

import numpy as np

from onmtlite.nlu.message import Message


def ranked(
    labels: Sequence[str], confidences: np.ndarray, length: int, renormalize: bool = False
) -> list[tuple[str, float]]:
    """The best `length`, or for 0 all."""
    order = np.argsort(-confidences, kind="stable")[: length or None]
    total = confidences[order].sum() if renormalize else 1.0
    return [(labels[number], float(confidences[number] / total)) for number in order]


def set_intent(message: Message, ranking: Sequence[tuple[str, float]]) -> None:
    intents = [{"name": name, "confidence": confidence} for name, confidence in ranking]
    if intents:
        message.set("intent", dict(intents[0]), add_to_output=True)
    if intents or message.get("intent_ranking") is None:
        message.set("intent_ranking", intents, add_to_output=True)
