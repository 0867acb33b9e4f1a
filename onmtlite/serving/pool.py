"""The server's models, which are loaded when they are asked for and dropped when they are not."""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

import torch

from onmtlite.api.calls import config_of, our_errors
from onmtlite.api.decoding import JOB_NAMES, LoadedModel, read_device, read_job
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint
from onmtlite.io.hub import is_ctranslate2_folder, is_pretrained
from onmtlite.io.storage import drop_copies, is_file, redacted
from onmtlite.options import Config
from onmtlite.runtime.devices import return_memory
from onmtlite.runtime.streams import use_threads
from onmtlite.serving.guard import Refusal
from onmtlite.serving.model_config import ModelEntry, without_file_names
from onmtlite.serving.options import MOST_FROM_CLIENTS, MOST_MODELS

logger = logging.getLogger(__name__)

# In tokens, so that one long line never makes its batch mates as long as it is.
_BATCHES = {"batch_type": "tokens", "batch_size": 2048}
_TIDY_SECONDS, _TURNS_BETWEEN_RETURNS = 0.25, 80


class ServedModel:
    """Only the event loop's thread may use it. A request keeps the model that it got, even if unloaded."""

    def __init__(self, entry: ModelEntry, loader: ThreadPoolExecutor, callers: int) -> None:
        self.entry, self._loader, self._callers = entry, loader, callers
        self._loading: Future[LoadedModel] | None = None
        self._traits: dict[str, Any] = {}  # known once it has been loaded
        self._has_left_memory = False
        self._users, self._last_used = 0, time.monotonic()

    @property
    def loaded(self) -> LoadedModel | None:
        loading = self._loading
        return loading.result() if loading and loading.done() and not loading.exception() else None

    @property
    def uses_gpu(self) -> bool:
        return self.entry.options.get("gpu", -1) >= 0

    def start_loading(self) -> Future[LoadedModel]:
        """After a failure, the next request tries again."""
        if self._loading is None or (self._loading.done() and self._loading.exception()):
            self._loading = self._loader.submit(self._load)
        return self._loading

    async def load(self) -> LoadedModel:
        try:
            return self.loaded or await asyncio.shield(asyncio.wrap_future(self.start_loading()))
        except UserError as error:
            raise Refusal(503, f"Model {self.entry.id} cannot be loaded: {error}") from None

    def cloned(self, entry: ModelEntry, model: LoadedModel) -> "ServedModel":
        """It shares the weights until one of the two is unloaded."""
        clone = ServedModel(entry, self._loader, self._callers)
        clone._loading, clone._traits = self._loading, _traits(model, entry)
        return clone

    def unload(self) -> None:
        if self._loading:
            logger.info("Unloading model %d.", self.entry.id)
            self._loading, self._has_left_memory = None, True

    def free_gpu(self) -> None:
        """The next request loads it again."""
        if self.uses_gpu:
            self.unload()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users, self._last_used = self._users - 1, time.monotonic()

    def tidy(self) -> None:
        if self._users:
            return
        if self.loaded and 0 <= self.entry.timeout < time.monotonic() - self._last_used:
            self.unload() if self.entry.on_timeout == "unload" else self.free_gpu()
        if self._has_left_memory:
            self._has_left_memory = False
            self._loader.submit(return_memory)

    def describe(self) -> dict[str, Any]:
        listed = redacted(self.entry.listed)
        state = {"loaded": bool(self.loaded), "timeout": self.entry.timeout}
        return {"model_id": self.entry.id, **listed, **state, **self._traits}

    def check(self) -> None:
        """What can be found without loading it."""
        for name in self.entry.models:
            if is_ctranslate2_folder(name):
                Checkpoint.open(name)  # which says what to serve instead
            if not (is_pretrained(name) or is_file(find_checkpoint(name))):
                folder = f"The folder {name} holds neither an NLU model nor a model of transformers."
                raise UserError(folder if os.path.isdir(name) else f"There is no checkpoint {name}.")
        read_job(config := self._config(), {})
        read_device(config)

    def _config(self) -> Config:
        options = self.entry.options
        config = Config(options, {} if options.keys() & _BATCHES.keys() else _BATCHES)
        config.mark_used(["tgt_file_prefix", "plugins"])
        return config

    def _load(self) -> LoadedModel:
        try:
            with our_errors():
                model = LoadedModel(self.entry.models, self._config(), callers=self._callers)
        finally:
            drop_copies()
        model.note_unread()
        logger.info("Loaded model %d from %s.", self.entry.id, ", ".join(model.checkpoints))
        self._traits, self._last_used = _traits(model, self.entry), time.monotonic()
        return model


def _traits(model: LoadedModel, entry: ModelEntry) -> dict[str, Any]:
    """What a client needs to use the model. It refuses a search that the model cannot follow."""
    job, score = model.job_with(entry.search_changes), "log-probability"
    if job.mbr:
        score = "mean chrF against the other samples"
    elif job.search.length_divisor(1) != 1 or job.search.charges_coverage:
        score += f", adjusted for {'coverage' if job.search.length_divisor(1) == 1 else 'length'}"
    source = model.lines.lexicon.src
    traits = {"data_type": source.data_type, "has_attention": model.has_attention, "score": score}
    return traits | ({"has_timestamps": True} if source.has_timestamps else {})


class ModelPool:
    def __init__(self, entries: Iterable[ModelEntry], callers: int) -> None:
        """`callers` threads may use a model at once."""
        # A thread of its own, which keeps all of torch's threads when the workers divide them.
        self._loader = ThreadPoolExecutor(1, "loader", use_threads, (torch.get_num_threads(),))
        self.models = {entry.id: ServedModel(entry, self._loader, callers) for entry in entries}

    def start(self) -> None:
        """What is wrong with a model is better found now than by the first client."""
        for model in self.models.values():
            model.check()
        for model in self.models.values():
            if model.entry.loads_at_start:
                model.start_loading().result()

    def __getitem__(self, model_id: int) -> ServedModel:
        if model_id not in self.models:
            raise Refusal(404, f"No such model '{model_id}'; there are {', '.join(map(str, self.models))}.")
        return self.models[model_id]

    async def clone(self, model_id: int, opt: Mapping[str, Any], timeout: float) -> ServedModel:
        """Clients may change the search, but nothing that names a file or a device."""
        original, opt = self[model_id].entry, without_file_names(opt)
        changes = {name: value for name, value in opt.items() if original.listed["opt"].get(name) != value}
        if fixed := sorted(changes.keys() - JOB_NAMES):
            raise Refusal(400, f"A clone cannot change {fixed[0]}; it takes the options of the search.")
        given = config_of("translate", changes).given
        for name, most in MOST_FROM_CLIENTS.items():
            if given.get(name, 0) > most:
                raise Refusal(400, f"{name} can be at most {most}.")
        model = await self[model_id].load()  # nothing waits after this, so no other clone can take the id
        if len(self.models) >= MOST_MODELS:
            raise Refusal(409, f"The server has {len(self.models)} models, and makes no more clones.")
        entry = replace(
            original,
            id=max(self.models) + 1,
            search_changes=original.search_changes | given,
            timeout=timeout,
            listed=original.listed | {"opt": original.listed["opt"] | changes},
        )
        self.models[entry.id] = clone = self[model_id].cloned(entry, model)
        return clone

    async def keep_tidy(self) -> None:
        for turn in count(1):
            await asyncio.sleep(_TIDY_SECONDS)
            if turn % _TURNS_BETWEEN_RETURNS == 0:  # or memory would stay at its highest peak
                self._loader.submit(return_memory)
            for model in self.models.values():
                model.tidy()
