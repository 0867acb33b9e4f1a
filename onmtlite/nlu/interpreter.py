"""A trained pipeline."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Self

from onmtlite.nlu.component import Component
from onmtlite.nlu.composing import composed, respell
from onmtlite.nlu.formats.reading import PathLike
from onmtlite.nlu.message import Message
from onmtlite.nlu.parse_result import blank_message, result_of, update_responses
from onmtlite.nlu.payloads import read_payload
from onmtlite.nlu.store.locations import find_model
from onmtlite.nlu.store.model_file import StoredModel

BATCH_SIZE = 256


class Interpreter:
    """Parsing changes nothing in it, so threads can share one."""

    def __init__(
        self,
        pipeline: Sequence[Component],
        context: Mapping[str, Any],
        model_id: str,
        path: str | None = None,
    ) -> None:
        self.pipeline = tuple(pipeline)
        self.context = dict(context)
        self.model_id = model_id  # the fingerprint of all that it was trained from
        self.path = path  # of the file, if it was loaded from one

    @classmethod
    def load(cls, path: PathLike, allow: Collection[str] = (), storage: str | None = None) -> Self:
        """From a file, or the newest model in a folder; either may be in `storage`.

        A model with users' own components loads only if `allow` has their modules or packages.
        """
        model = StoredModel.open(find_model(path, storage))
        pipeline = model.components([allow] if isinstance(allow, str) else allow)
        context: dict[str, Any] = {"responses": model.responses}
        for component in pipeline:
            context |= component.provide_context() or {}
        return cls(pipeline, context, model.fingerprint.model_id, model.path)

    def parse(self, text: str, time: Any = None, only_output_properties: bool = True) -> dict[str, Any]:
        """`time`, a datetime or milliseconds since 1970, is what Duckling takes as now."""
        return result_of(next(self.process([text], time)), only_output_properties)

    def parse_many(self, texts: Iterable[str]) -> Iterator[dict[str, Any]]:
        """The same results, faster, as components work on batches."""
        return map(result_of, self.process(texts))

    def process(self, texts: Iterable[str], time: Any = None) -> Iterator[Message]:
        """The messages as the last component leaves them."""
        rest = iter(texts)
        while given := list(islice(rest, BATCH_SIZE)):
            batch = [blank_message(composed(text), time) for text in given]
            if worded := [message for message in batch if message.text.strip() and not read_payload(message)]:
                for component in self.pipeline:
                    component.process_batch(worded, **self.context)
                for message in worded:
                    update_responses(message, self.context.get("responses", {}))
            for message, text in zip(batch, given, strict=True):
                respell(message, text)
            yield from batch
