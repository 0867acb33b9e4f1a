"""The flat set of options that one command takes."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from onmtlite.errors import UserError
from onmtlite.options.base import Options


@dataclass(frozen=True)
class Entry:
    """One option as it was typed, on the command line or in a file."""

    name: str
    words: tuple[str, ...]
    where: str = ""  # "file:line: " for a file

    def error(self, problem: str) -> UserError:
        flag = self.name if self.where else f"-{self.name}"
        return UserError(f"{self.where}{' '.join([flag, *self.words])}: {problem}")


@dataclass(frozen=True)
class Option:
    name: str
    field: FieldInfo
    group: type[Options]  # the class that declares it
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
    def choices(self) -> tuple[str, ...]:
        return get_args(self.value_type) if get_origin(self.value_type) is Literal else self.components

    def parse(self, entry: Entry) -> Any:
        spellings = {str(choice).lower(): choice for choice in self.choices}
        words = [spellings.get(word.lower(), word) for word in entry.words]
        if not words and self.value_type is bool:
            words = ["true"]
        if not self.is_list and len(words) != 1:
            raise entry.error("give exactly one value.")
        annotation: Any = Annotated[self.field.annotation, self.name, *self.field.metadata]
        try:
            return TypeAdapter(annotation).validate_python(words if self.is_list else words[0])
        except ValidationError as error:
            problem = error.errors()[0]["msg"]
            raise entry.error(f"{problem[0].lower()}{problem[1:]}.") from None


class Schema(Mapping[str, Option]):
    """Keys are flat: groups share an option by inheriting it, and any other clash is an error."""

    def __init__(
        self, groups: Iterable[type[Options]], components: Mapping[str, Iterable[str]] | None = None
    ) -> None:
        self._options: dict[str, Option] = {}
        for group in groups:
            for name in group.model_fields:
                owner = next(
                    base for base in reversed(group.__mro__) if name in inspect.get_annotations(base)
                )
                assert issubclass(owner, Options)
                option = Option(
                    name, owner.model_fields[name], owner, tuple((components or {}).get(name, ()))
                )
                earlier = self._options.setdefault(name, option).group
                if earlier is not owner:
                    raise UserError(
                        f"Both {earlier.__qualname__} and {owner.__qualname__} declare the option {name}; "
                        "rename one, or inherit it from a common base class."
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
            heading = (option.group.__doc__ or option.group.__qualname__).strip().splitlines()[0]
            sections.setdefault(heading.rstrip("."), []).append(option)
        return sections
