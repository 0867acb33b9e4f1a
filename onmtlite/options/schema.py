"""The flat set of options that one command takes."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from onmtlite.errors import UserError
from onmtlite.options.base import Options
from onmtlite.options.legacy_tables import REFUSED_VALUES


@dataclass(frozen=True)
class Entry:
    """One option as it was typed, on the command line or in a file."""

    name: str
    words: tuple[str, ...]
    where: str = ""  # "file:line: " for a file

    def error(self, problem: str) -> UserError:
        flag = self.name if self.where else f"-{self.name}"
        return UserError(f"{self.where}{' '.join([flag, *self.words])}: {problem}")


def no_such_component(flag: str, name: str, names: Iterable[str]) -> UserError:
    if reason := REFUSED_VALUES.get((flag, name.lower())):
        return UserError(f"-{flag} {name}: not supported; {reason}.")
    return UserError(
        f"There is no -{flag} {name}. Choose from {', '.join(names)}, "
        "or load the plug-in that provides it with -plugins."
    )


@dataclass(frozen=True)
class Option:
    name: str
    field: FieldInfo
    heading: str
    components: tuple[str, ...] = ()  # its choices, if it names a registered component

    @property
    def is_list(self) -> bool:
        return get_origin(self.field.annotation) is list

    @property
    def value_type(self) -> Any:
        annotation = self.field.annotation
        if get_origin(annotation) in (list, Union, UnionType):
            return next(part for part in get_args(annotation) if part is not NoneType)
        return annotation

    @property
    def scalar_type(self) -> Any:
        """That type without any limits of its own."""
        return get_args(self.value_type)[0] if get_origin(self.value_type) is Annotated else self.value_type

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.value_type) if get_origin(self.value_type) is Literal else self.components

    def parse(self, entry: Entry) -> Any:
        spellings = {str(choice).lower(): choice for choice in self.choices}
        words = [spellings.get(word.lower(), word) for word in entry.words]
        if not words and self.value_type is bool:
            words = ["true"]
        if not self.is_list and len(words) != 1:
            raise entry.error("give exactly one value.")
        for word in (word for word in words if self.choices and word not in self.choices):
            if reason := REFUSED_VALUES.get((self.name, word.lower())):
                raise entry.error(f"{word} is not supported; {reason}.")
            if self.components and self.value_type is str:
                raise no_such_component(self.name, word, self.components)
        annotation: Any = Annotated[self.field.annotation, self.name, *self.field.metadata]
        try:
            return TypeAdapter(annotation).validate_python(words if self.is_list else words[0])
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise entry.error(f"{problem[0].lower()}{problem[1:]}.") from None


class Schema(Mapping[str, Option]):
    def __init__(self, options: Iterable[Option]) -> None:
        self._options = {option.name: option for option in options}

    @classmethod
    def of(
        cls, groups: Iterable[type[Options]], components: Mapping[str, Iterable[str]] | None = None
    ) -> Self:
        """Keys are flat: groups share an option by inheriting it, and any other clash is an error."""
        owners: dict[str, type[Options]] = {}
        for group in groups:
            for name in group.model_fields:
                owner = next(
                    base for base in reversed(group.__mro__) if name in inspect.get_annotations(base)
                )
                assert issubclass(owner, Options)
                earlier = owners.setdefault(name, owner)
                if earlier is not owner:
                    raise UserError(
                        f"Both {earlier.__qualname__} and {owner.__qualname__} declare the option {name}; "
                        "rename one, or inherit it from a common base class."
                    )
        return cls(
            Option(name, owner.model_fields[name], _heading(owner), tuple((components or {}).get(name, ())))
            for name, owner in owners.items()
        )

    def __getitem__(self, name: str) -> Option:
        return self._options[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._options)

    def __len__(self) -> int:
        return len(self._options)

    def sections(self) -> dict[str, list[Option]]:
        """The options under their headings, in order of declaration."""
        sections: dict[str, list[Option]] = {}
        for option in self.values():
            sections.setdefault(option.heading, []).append(option)
        return sections


def _heading(group: type[Options]) -> str:
    return (group.__doc__ or group.__qualname__).strip().splitlines()[0].rstrip(".")
