"""Training the components of a pipeline in order."""

import logging
import time
from copy import deepcopy
from typing import Any

from onmtlite.errors import UserError
from onmtlite.nlu import finetuning
from onmtlite.nlu.config.building import build, complete, report_parameters
from onmtlite.nlu.config.checks import check_data, check_pipeline
from onmtlite.nlu.config.reading import ConfigLike, load_config
from onmtlite.nlu.formats.reading import PathLike
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.normalization import compose_data
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.store import model_file
from onmtlite.nlu.store.fingerprint import Fingerprint, fingerprint_of
from onmtlite.nlu.store.locations import find_model, new_model_path
from onmtlite.nlu.store.model_file import StoredModel
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)


class Trainer:
    """Making one builds the components and checks them against each other and any model to fine-tune."""

    def __init__(
        self,
        config: ConfigLike,
        skip_validation: bool = False,
        model_to_finetune: PathLike | None = None,
        finetuning_epoch_fraction: float = 1.0,
    ) -> None:
        given = load_config(config)
        if not given.pipeline:
            raise UserError("The pipeline has no components. Leave `pipeline` empty for the default ones.")
        if not 0 < finetuning_epoch_fraction < float("inf"):
            raise UserError(f"The epoch fraction must be above 0, not {finetuning_epoch_fraction}.")
        self.pipeline = [build(step, given) for step in given.pipeline]
        self.config = PipelineConfig(given.language, tuple(map(complete, given.pipeline, self.pipeline)))
        self._validates = not skip_validation
        if self._validates:
            check_pipeline(given, self.pipeline)
            for step, component in zip(given.pipeline, self.pipeline, strict=True):
                report_parameters(step, component)
        self._old = StoredModel.open(find_model(model_to_finetune)) if model_to_finetune else None
        self._epoch_fraction = finetuning_epoch_fraction
        if self._old:
            finetuning.check_config(self._old, self.config, self.pipeline)
        has_epochs = any("epochs" in step.parameters for step in self.config.pipeline)
        if finetuning_epoch_fraction != 1 and not (self._old and has_epochs):
            lacking = "a component that has epochs" if self._old else "a model to fine-tune"
            logger.warning("The epoch fraction has no effect without %s.", lacking)
        self._trained: tuple[TrainingData, Fingerprint] | None = None
        self._is_used = False

    def fingerprint(self, data: TrainingData) -> Fingerprint:
        start = [self._old.fingerprint.model_id, self._epoch_fraction] if self._old else None
        return fingerprint_of(self.config, self.pipeline, data, start)

    def train(self, data: TrainingData, **context: Any) -> Interpreter:
        """`data` is left as it is. The keyword arguments reach every component's `train` and `process`."""
        if self._is_used:  # an earlier interpreter keeps its components
            self.pipeline = [build(step, self.config) for step in self.config.pipeline]
        self._is_used, self._trained = True, None
        fingerprint = self.fingerprint(data)
        if self._old:
            data = finetuning.with_old_data(self._old, data)
        if self._validates:
            data.validate()
        context["responses"] = deepcopy(data.responses)
        for component in self.pipeline:
            context |= component.provide_context() or {}
        if self._validates:
            check_data(self.pipeline, data)
        if self._old:
            finetuning.hand_over(self._old, self.pipeline, self._epoch_fraction)
        copy = compose_data(deepcopy(data))
        for position, component in enumerate(self.pipeline):
            started = time.perf_counter()
            component.prepare_partial_processing(self.pipeline[:position], context)
            context |= component.train(copy, self.config, **context) or {}
            component.previous = None
            logger.info("Trained %s in %.1f s.", component.name, time.perf_counter() - started)
        self._trained = data, fingerprint
        return Interpreter(self.pipeline, context, fingerprint.model_id)

    def persist(
        self, path: PathLike, fixed_model_name: str | None = None, persist_nlu_training_data: bool = False
    ) -> str:
        """Write one file into the folder `path`, and return the file's path."""
        if not self._trained:
            raise UserError("Train the pipeline before saving it.")
        file = new_model_path(path, fixed_model_name)
        keeps_data = persist_nlu_training_data or bool(self._old and self._old.has_training_data)
        model_file.write(file, self.config, self.pipeline, *self._trained, keeps_data)
        return file
