"""The components that options can name, built in or plugged in."""

import importlib
import importlib.util
import pkgutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from onmtlite.errors import UserError
from onmtlite.options import Config, Options
from onmtlite.options.schema import no_such_component

__all__ = [
    "decoders",
    "embeddings",
    "encoders",
    "formats",
    "generators",
    "nlu_components",
    "objectives",
    "optimizers",
    "schedules",
    "transforms",
]

PLUGIN_ENTRY_POINTS = "onmtlite.plugins"

Component = TypeVar("Component", bound=type)


@dataclass(frozen=True)
class Choice:
    """A component's class, with the options that it will be built from."""

    component: Any
    options: Options

    def build(self, *arguments: Any) -> Any:
        return self.component(self.options, *arguments)


class Registry:
    """The classes of one kind. Each has a nested `Options`, and `flag` chooses among them."""

    def __init__(self, flag: str, *homes: str) -> None:
        """The built-in classes are in `homes`: modules, or packages of them."""
        self.flag = flag
        self._homes = homes
        self._classes: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[Component], Component]:
        def add(component: Component) -> Component:
            if not component.__module__.startswith(self._homes):
                self._import_built_ins()  # so that a clash is the plug-in's error
            if self._classes.setdefault(name.lower(), component) is not component:
                raise UserError(f"Two components are registered as -{self.flag} {name}; rename one.")
            return component

        return add

    def names(self) -> list[str]:
        self._import_built_ins()
        return sorted(self._classes)

    def get(self, name: str) -> Any:
        if name.lower() not in self.names():
            raise no_such_component(self.flag, name, self.names())
        return self._classes[name.lower()]

    def name_of(self, component: type) -> str:
        return next(name for name, registered in self._classes.items() if registered is component)

    def choose(self, name: str, config: Config) -> Choice:
        component = self.get(name)
        return Choice(component, config.read(component.Options))

    def option_groups(self) -> list[type[Options]]:
        return [self.get(name).Options for name in self.names()]

    def _import_built_ins(self) -> None:
        for home in self._homes:
            for module in pkgutil.iter_modules(getattr(importlib.import_module(home), "__path__", [])):
                importlib.import_module(f"{home}.{module.name}")


embeddings = Registry("embedder_type", "onmtlite.models.embeddings")
front_ends = Registry("model_type", "onmtlite.models.front_ends")
encoders = Registry("encoder_type", "onmtlite.models.encoders", "onmtlite.models.transformer.stack")
decoders = Registry("decoder_type", "onmtlite.models.decoders", "onmtlite.models.transformer.stack")
generators = Registry("generator_function", "onmtlite.models.generators")
objectives = Registry("objective", "onmtlite.training.objectives")
optimizers = Registry("optim", "onmtlite.training.optimizers")
schedules = Registry("decay_method", "onmtlite.training.schedules")
transforms = Registry("transforms", "onmtlite.data.transforms")
formats = Registry("format", "onmtlite.documents.formats")
nlu_components = Registry("pipeline", "onmtlite.nlu.components")


def outside_modules() -> set[str]:
    """Those that have registered components, other than onmtlite's own."""
    registries = (value for value in globals().values() if isinstance(value, Registry))
    modules = {each.__module__ for registry in registries for each in registry._classes.values()}
    return {module for module in modules if not module.startswith(f"{__package__}.")}


def load_plugins(names: Iterable[str]) -> bool:
    """Import the installed plug-in packages, then the given modules and `.py` files. True if any."""
    plugins = [*(entry.module for entry in entry_points(group=PLUGIN_ENTRY_POINTS)), *names]
    for name in plugins:
        try:
            if name.endswith(".py"):
                _import_file(Path(name).resolve())
            else:
                importlib.import_module(name)
        except (ImportError, OSError, SyntaxError) as error:
            raise UserError(f"Cannot load the plug-in {name}: {error}.") from None
    return bool(plugins)


def _import_file(path: Path) -> None:
    name = f"onmtlite_plugin:{path.with_suffix('')}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
