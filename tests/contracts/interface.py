"""The public names, flags and routes, a line each. Running this adds the new ones to the snapshot."""

import dataclasses
import importlib
import inspect
import pkgutil
import tomllib

import onmtlite
from onmtlite import registry
from onmtlite.api.arguments import COMMANDS
from onmtlite.cli import nlu
from onmtlite.cli.command import schema_of
from onmtlite.nlu import Interpreter
from onmtlite.serving.nlu_routes import nlu_app
from onmtlite.serving.options import HttpOptions
from onmtlite.serving.translation_app import translation_app
from tests.helpers import ROOT, read_lines, write_lines

SNAPSHOT = ROOT / "tests/fixtures/interface.txt"
NOT_MODULES = ("onmtlite.__main__",)


def interface():
    return sorted({*_names(), *_flags(), *_routes()})


def _names():
    found = (module.name for module in pkgutil.walk_packages(onmtlite.__path__, "onmtlite."))
    for module in map(importlib.import_module, {"onmtlite", *found} - {*NOT_MODULES}):
        for name in getattr(module, "__all__", ()):
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _described(name, thing):
    yield name
    if inspect.isclass(thing) and thing.__module__.startswith("onmtlite"):
        fields = (
            [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        )
        # A method may move to a base class beside its own.
        bases = [own for own in thing.__mro__ if own.__module__ == thing.__module__]
        for member in {*fields, *(name for own in bases for name in vars(own))}:
            if not member.startswith(("_", "model_")) or (
                member == "__init__" and thing is not onmtlite.Translator
            ):
                value = getattr(thing, member, None)
                yield from _described(f"{name}.{member}", value if inspect.isroutine(value) else None)
    elif inspect.isfunction(thing) or inspect.ismethod(thing):
        parameters = inspect.signature(thing).parameters.values()
        # A new argument without a default changes this line, and so breaks the snapshot as it would callers.
        needed = [
            each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name
        ]
        yield f"{name}({', '.join(needed)})"
        for place, each in enumerate(parameters):
            if each.name not in needed:
                is_placed = each.kind is each.POSITIONAL_OR_KEYWORD
                yield f"{name} takes {each.name}{f' at {place}' * is_placed}"


def _flags():
    yield from (
        f"program {name}"
        for name in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    )
    for command in COMMANDS:
        for name, option in schema_of(command).items():
            yield f"{command} -{name}"
            built_in = (
                choice for choice in option.choices if not option.components or _is_built_in(name, choice)
            )
            yield from (f"{command} -{name} {choice}" for choice in built_in)
    for command in pkgutil.iter_modules(nlu.__path__):
        module = importlib.import_module(f"{nlu.__name__}.{command.name}")
        if hasattr(module, "OPTIONS"):
            yield from (
                f"nlu {command.name} -{name}" for name in (*module.OPTIONS.model_fields, *module.ALIASES)
            )
    components = registry.nlu_components
    yield from (f"nlu component {name}" for name in components.names() if _is_built_in(components.flag, name))


def _is_built_in(flag, name):
    """Other tests register components of their own."""
    (kind,) = (each for each in vars(registry).values() if getattr(each, "flag", None) == flag)
    return name not in kind.names() or kind.get(name).__module__.startswith("onmtlite.")


def _routes():
    apps = {
        "translation": translation_app([], HttpOptions()),
        "nlu": nlu_app(Interpreter([], {}, ""), HttpOptions()),
    }
    for kind, app in apps.items():
        for path, methods in app.openapi()["paths"].items():
            for method, about in methods.items():
                yield (route := f"route for {kind}: {method.upper()} {path}")
                yield from (f"{route} takes {parameter['name']}" for parameter in about.get("parameters", ()))


if __name__ == "__main__":
    write_lines(SNAPSHOT, sorted({*interface(), *(read_lines(SNAPSHOT) if SNAPSHOT.exists() else ())}))
