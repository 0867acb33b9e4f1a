"""Hashes of what training reads, as parsed: comments, layout and file names do not count."""

import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onmtlite import __version__
from onmtlite.nlu.component import Component
from onmtlite.nlu.config.building import module_of
from onmtlite.nlu.formats.json_format import as_json
from onmtlite.nlu.pipeline_config import PipelineConfig, Step
from onmtlite.nlu.training_data import TrainingData


@dataclass(frozen=True)
class Fingerprint:
    training: str
    responses: str  # apart, as a model takes edited ones without training

    @property
    def model_id(self) -> str:
        return _hash([self.training, self.responses])


def fingerprint_of(
    config: PipelineConfig, components: Sequence[Component], data: TrainingData, start: Any = None
) -> Fingerprint:
    """`start` stands for the model that is being fine-tuned, whose responses join the data's."""
    steps = [
        [step.name, step.parameters, list(_file_hashes(step, component))]
        for step, component in zip(config.pipeline, components, strict=True)
    ]
    # The built-in selector learns only the keys; a user's own may learn from the texts.
    learns_responses = bool(start) or any(
        module_of(step.name) and "responses" in component.uses()
        for step, component in zip(config.pipeline, components, strict=True)
    )
    responses = _hash(data.responses)
    answered = sorted(key for key in data.response_keys if data.responses.get(f"utter_{key}"))
    inputs = [
        __version__,
        config.language,
        steps,
        as_json(data),
        start,
        responses if learns_responses else answered,
    ]
    return Fingerprint(_hash(inputs), responses)


def _file_hashes(step: Step, component: Component) -> Iterator[str]:
    paths = [Path(path) for path in component.outside_files()]
    if module_of(step.name) and (
        source := getattr(sys.modules[type(component).__module__], "__file__", None)
    ):
        paths.append(Path(source))
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            if file.is_file():  # the component says what is wrong with one that is missing
                with file.open("rb") as stream:
                    yield hashlib.file_digest(stream, "sha256").hexdigest()


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
