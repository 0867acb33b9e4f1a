"""A whole pipeline as one file in the format of `container`."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np

from onmtlite.errors import UserError
from onmtlite.io import container
from onmtlite.nlu.component import Arrays, Component, Json, prefixed, unprefixed
from onmtlite.nlu.config.building import build, module_of
from onmtlite.nlu.formats import json_format
from onmtlite.nlu.formats.collector import Collector
from onmtlite.nlu.pipeline_config import PipelineConfig, Step
from onmtlite.nlu.store.fingerprint import Fingerprint
from onmtlite.nlu.training_data import TrainingData

logger = logging.getLogger(__name__)

NLU_MODEL = container.Format("pipeline", 2)


def labels_of(data: TrainingData) -> dict[str, dict[str, int]]:
    """How many examples each has."""
    intents = Counter(example.full_intent or "" for example in data.intent_examples)
    return {"intents": dict(sorted(intents.items())), "entities": dict(sorted(data.entities.items()))}


def write(
    path: str,
    config: PipelineConfig,
    components: Sequence[Component],
    data: TrainingData,
    fingerprint: Fingerprint,
    keeps_data: bool,
) -> None:
    # JSON of any size goes into arrays, as safetensors limits its header.
    arrays = {"training_data.json": _bytes(json_format.write(data))} if keeps_data else {}
    for position, component in enumerate(components):
        state, own = _persisted_files(component) if _has_persist(component) else component.state()
        arrays[f"{position}.json"] = _bytes(json.dumps(state, separators=(",", ":")))
        arrays |= prefixed(f"{position}.arrays", own)
    for step in config.pipeline:
        if secret := [key for key, value in step.stored_parameters.items() if value != step.parameters[key]]:
            logger.warning(
                "%sthe model keeps no password or query of the URL in %s. Let %s use the environment.",
                *(step.where, " and ".join(secret), step.name),
            )
    header = {
        "language": config.language,
        "pipeline": [{"name": step.name, "parameters": step.stored_parameters} for step in config.pipeline],
        "labels": labels_of(data),
        "responses": data.responses,
        "fingerprint": asdict(fingerprint),
        "has_training_data": keeps_data,
    }
    container.write(path, NLU_MODEL.stamp(header), arrays)


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


@dataclass(frozen=True)
class StoredModel:
    """Opening one reads only the header."""

    path: str
    config: PipelineConfig
    labels: dict[str, dict[str, int]]
    responses: dict[str, list[dict[str, Any]]]
    fingerprint: Fingerprint
    has_training_data: bool

    @classmethod
    def open(cls, path: str) -> Self:
        if path.endswith(".tar.gz"):
            raise UserError(f"{path} is a model of Rasa's; train again from its config and data.")
        header = container.read_header(path)
        NLU_MODEL.check(path, header)
        with container.intact(path):
            steps = [Step(str(step["name"]), dict(step["parameters"]), path) for step in header["pipeline"]]
            return cls(
                path,
                PipelineConfig(str(header["language"]), tuple(steps)),
                {kind: dict(header["labels"][kind]) for kind in ("intents", "entities")},
                dict(header["responses"]),
                Fingerprint(**header["fingerprint"]),
                bool(header["has_training_data"]),
            )

    def components(self, allow: Collection[str]) -> list[Component]:
        """`allow` has the modules, or their packages, that the model may import."""
        for step in self.config.pipeline:
            module = module_of(step.name)
            if module and not any(f"{module}.".startswith(f"{allowed}.") for allowed in allow):
                raise UserError(
                    f"{self.path} needs the component {step.name}, and loading it runs that module's code. "
                    f"If you trust it, pass --allow {module}, or allow=[...] in Python."
                )
        arrays = container.read_arrays(self.path, "")
        return [self._restored(position, arrays) for position in range(len(self.config.pipeline))]

    def _restored(self, position: int, arrays: dict[str, np.ndarray]) -> Component:
        component = build(self.config.pipeline[position], self.config)
        own = unprefixed(f"{position}.arrays", arrays)
        with container.intact(self.path):
            state = json.loads(arrays[f"{position}.json"].tobytes())
            if _has_persist(component):
                return _loaded_from_files(component, state, own)
            component.restore(state, own)
        return component

    def training_data(self) -> TrainingData | None:
        if not self.has_training_data:
            return None
        with container.intact(self.path):
            text = container.read_arrays(self.path, "training_data.")["json"].tobytes().decode()
        collector = Collector(opens_files=False, quiet=True)
        json_format.read(text, self.path, collector)
        collector.add_responses(self.responses)
        return collector.data()

    def write_with_responses(self, path: str, responses: dict[str, Any], fingerprint: Fingerprint) -> None:
        header = container.read_header(self.path) | {
            "responses": responses,
            "fingerprint": asdict(fingerprint),
        }
        container.write(path, header, container.read_arrays(self.path, ""))


def _has_persist(component: Component) -> bool:
    """Whether it saves itself as in Rasa 2, with `persist` and `load` in place of `state`."""
    return hasattr(component, "persist") and hasattr(component, "load")


def _persisted_files(component: Any) -> tuple[Json, Arrays]:
    with TemporaryDirectory() as folder:
        meta = component.persist(component.name, folder) or {}
        files = sorted(file for file in Path(folder).rglob("*") if file.is_file())
        return meta, {file.relative_to(folder).as_posix(): np.fromfile(file, np.uint8) for file in files}


def _loaded_from_files(blank: Any, meta: Json, files: Arrays) -> Component:
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            file = Path(folder, name).resolve()
            file.relative_to(Path(folder).resolve())  # a ValueError for a name that leads outside
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.tobytes())
        component = type(blank).load(blank.component_config | meta, folder, None, None)
    component.language = blank.language
    return component
