"""What every step of a pipeline can do. All of it is optional."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, create_model

from onmtlite import options
from onmtlite.nlu.message import Message
from onmtlite.nlu.pipeline_config import PipelineConfig
from onmtlite.nlu.training_data import TrainingData

Json = dict[str, Any]
Arrays = Mapping[str, np.ndarray]
DataPart = Literal["intents", "entities", "roles", "regexes", "lookups", "synonyms", "responses"]


class Component:
    """Training calls `create`, `provide_context`, `prepare_partial_processing`, `train` and `state`.
    Loading calls `create`, `restore` and `provide_context`.

    So `__init__` must be cheap and read no file. Heavy libraries are imported where they are used.
    """

    class Options(options.Options):
        """Its parameters. Any given one that `idle` names is reported as having no effect."""

    # Rasa's way to declare parameters. Each becomes a field of `Options` that takes any value.
    defaults: ClassVar[Mapping[str, Any]] = {}
    # Accepted with any value, and reported as having no effect.
    ignored_parameters: ClassVar[Collection[str]] = ()
    # Compared with the language's first part: `zh` for `zh-CN`.
    supported_language_list: ClassVar[Collection[str] | None] = None
    not_supported_language_list: ClassVar[Collection[str] | None] = None
    # The extra of onmtlite that installs `required_packages`, if one does.
    extra: ClassVar[str | None] = None

    language = "en"  # the config's, set by `create`

    # When fine-tuning, `train` finds here the same step of the old model, restored. The data then has
    # every intent and response key of the old model, and maybe more. Only `epochs` and `drop_rate` differ.
    previous: Self | None = None
    epoch_fraction = 1.0  # run ceil(epochs × this) epochs

    _earlier: Sequence["Component"] = ()
    _earlier_context: Mapping[str, Any] = {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # A key need not be a valid name for a field, so it is the field's alias.
        fields: dict[str, Any] = {
            f"untyped_{key}": (Any, Field(default, alias=key))
            for key, default in cls.defaults.items()
            if key not in cls.Options.model_fields
        }
        if fields:
            cls.Options = create_model("Options", __base__=cls.Options, **fields)  # type: ignore[misc]

    def __init__(self, component_config: Mapping[str, Any] | None = None) -> None:
        given, fields = dict(component_config or {}), declared_parameters(type(self))
        self.options: Any = self.Options.model_validate({key: given[key] for key in given if key in fields})
        self.component_config = given | {key: getattr(self.options, field) for key, field in fields.items()}

    @classmethod
    def create(cls, component_config: Mapping[str, Any], config: PipelineConfig) -> Self:
        component = cls(component_config)
        component.language = config.language
        return component

    @property
    def name(self) -> str:
        """As in an entity's `extractor` and `processors`."""
        return type(self).__name__

    @classmethod
    def required_components(cls) -> list[type["Component"]]:
        """An instance of each must come earlier. The classes of `kinds` stand for any of their kind."""
        return []

    @classmethod
    def required_packages(cls) -> list[str]:
        """Top-level modules that must be installed, checked before training and before loading."""
        return []

    def uses(self) -> set[DataPart]:
        """What it learns from, so that users are told of data that nothing uses, and tests score it.

        `entities` and `roles` (which covers groups) mean that it learns to find them from annotations.
        """
        return set()

    def outside_files(self) -> list[Path]:
        """The files and folders that `train` reads besides the data. Their content joins the fingerprint."""
        return []

    def provide_context(self) -> Mapping[str, Any] | None:
        """Keyword arguments for every component's `train` and `process`."""
        return None

    def prepare_partial_processing(self, earlier: Sequence["Component"], context: Mapping[str, Any]) -> None:
        self._earlier, self._earlier_context = earlier, context

    def partially_process(self, message: Message) -> Message:
        """Run the earlier, already trained components on a message of one's own making."""
        for component in self._earlier:
            component.process_batch([message], **self._earlier_context)
        return message

    def train(self, training_data: TrainingData, config: PipelineConfig, **context: Any) -> Json | None:
        """Learn, and leave on the examples what later components need: tokens or features.

        The data is a copy. `context` may hold `num_threads`; a returned dict joins it.
        """
        return None

    def process(self, message: Message, **context: Any) -> None:
        """Change the message, whose text is never blank, but not the component: threads share it.

        `context["responses"]` has the responses, which may have been edited since training.
        """

    def process_batch(self, messages: Sequence[Message], **context: Any) -> None:
        """What the interpreter calls, with at least one message. Override this or `process`."""
        for message in messages:
            self.process(message, **context)

    def state(self) -> tuple[Json, Arrays]:
        """All that was learned, as JSON and numeric arrays. Equal trainings should give equal states."""
        return {}, {}

    def restore(self, state: Json, arrays: Arrays) -> None:
        """The way back. KeyError, TypeError and ValueError are reported as a damaged model."""


def declared_parameters(kind: type[Component]) -> dict[str, str]:
    """Each parameter's key in a config, with its field in `Options`."""
    return {field.alias or name: name for name, field in kind.Options.model_fields.items()}


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    """The arrays whose names have the prefix, without it."""
    start = f"{prefix}."
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
