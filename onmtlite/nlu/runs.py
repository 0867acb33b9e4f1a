"""From a config and data files to a model file."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from onmtlite.errors import UserError
from onmtlite.io.storage import check_writable
from onmtlite.nlu.config.reading import ConfigLike
from onmtlite.nlu.formats.domain import load_domain
from onmtlite.nlu.formats.reading import PathLike, load_data
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.message import check_length
from onmtlite.nlu.store.locations import current_model, new_model_path, uploader
from onmtlite.nlu.trainer import Trainer
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)

DataLike = PathLike | Iterable[PathLike] | TrainingData
EndpointLike = str | Mapping[str, Any]

NEEDS_TRAINING, NEEDS_RESPONSES, FORCED = 2, 4, 8  # a dry run's code is the sum of the first two, or 8
_VERDICTS = {0: "The model is up to date.", NEEDS_RESPONSES: "Only the responses would be replaced."}


class TrainingResult(NamedTuple):
    model: str | None  # the file; none after a dry run that found work to do
    code: int = 0


def train(
    nlu_config: ConfigLike,
    data: DataLike | None = None,
    path: PathLike | None = None,
    fixed_model_name: str | None = None,
    storage: str | None = None,
    *,
    training_data_endpoint: EndpointLike | None = None,
    persist_nlu_training_data: bool = False,
    model_to_finetune: PathLike | None = None,
    finetuning_epoch_fraction: float = 1.0,
    domain: PathLike | None = None,
    encoding: str = "utf-8",
    **context: Any,
) -> tuple[Trainer, Interpreter, str | None]:
    """Always train. The model is saved only if there is a `path`, which is a folder."""
    if misplaced := sorted(context.keys() & {"dry_run", "force_training"}):
        raise UserError(f"train always trains; {misplaced[0]} is an argument of train_project.")
    if path is None and (storage or fixed_model_name or persist_nlu_training_data):
        raise UserError("storage, fixed_model_name and persist_nlu_training_data need a path to save to.")
    trainer = Trainer(nlu_config, False, model_to_finetune, finetuning_epoch_fraction)
    data = gather(data, training_data_endpoint, domain, encoding, trainer.config.language)
    if path is None:
        return trainer, trainer.train(data, **context), None
    upload = _prepare_saving(path, fixed_model_name, storage)
    interpreter = trainer.train(data, **context)
    interpreter.path = trainer.persist(path, fixed_model_name, persist_nlu_training_data)
    upload(interpreter.path)
    return trainer, interpreter, interpreter.path


def train_project(
    config: ConfigLike,
    training_files: DataLike | None = None,
    output: PathLike = "models",
    *,
    domain: PathLike | None = None,
    dry_run: bool = False,
    force_training: bool = False,
    fixed_model_name: str | None = None,
    storage: str | None = None,
    training_data_endpoint: EndpointLike | None = None,
    persist_nlu_training_data: bool = False,
    model_to_finetune: PathLike | None = None,
    finetuning_epoch_fraction: float = 1.0,
    encoding: str = "utf-8",
    **context: Any,
) -> TrainingResult:
    """Train unless the model in `output`, the named one or else the newest, came from the same inputs."""
    trainer = Trainer(config, False, model_to_finetune, finetuning_epoch_fraction)
    data = gather(training_files, training_data_endpoint, domain, encoding, trainer.config.language)
    current = None if force_training else current_model(output, fixed_model_name)
    code = FORCED if force_training else NEEDS_TRAINING
    if current:
        wanted, found = trainer.fingerprint(data), current.fingerprint
        code = NEEDS_TRAINING * (wanted.training != found.training)
        code |= NEEDS_TRAINING * (persist_nlu_training_data and not current.has_training_data)
        code |= NEEDS_RESPONSES * (wanted.responses != found.responses)

    if dry_run:
        logger.info("%s", _VERDICTS.get(code, "A model would be trained."))
        return TrainingResult(current.path if current and not code else None, code)

    upload = _prepare_saving(output, fixed_model_name, storage)
    if current and not code:
        model = current.path
        logger.info("%s is up to date; --force trains anyway.", model)
    elif current and code == NEEDS_RESPONSES:
        model = new_model_path(output, fixed_model_name)
        current.write_with_responses(model, data.responses, wanted)
        logger.info("Only the responses changed, so nothing was trained. Wrote %s.", model)
    else:
        trainer.train(data, **context)
        model = trainer.persist(output, fixed_model_name, persist_nlu_training_data)
        logger.info("Wrote %s.", model)
    upload(model)
    return TrainingResult(model)


def _prepare_saving(folder: PathLike, fixed_name: str | None, storage: str | None) -> Callable[[str], None]:
    """Whatever would stop the saving is refused before the training."""
    check_writable(path := new_model_path(folder, fixed_name))
    return uploader(storage, os.path.basename(path))


def gather(
    data: DataLike | None,
    endpoint: EndpointLike | None,
    domain: PathLike | None,
    encoding: str,
    language: str,
) -> TrainingData:
    if endpoint:
        from onmtlite.nlu.formats.endpoint import fetch_data  # urllib is slow to import

        data = fetch_data(endpoint, encoding)
    if data is None:
        raise UserError("Give training data, or an endpoint that has it.")
    if not isinstance(data, TrainingData):
        data = load_data(data, encoding, language=language)
    if domain:
        data = load_domain(domain).added_to(data)
    for example in data.training_examples:
        check_length(example.text, example.place)
    data.print_stats()
    return data
