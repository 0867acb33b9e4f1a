"""YAML as nodes, which know their lines and keep every value as the text that was typed."""

from itertools import chain
from typing import Any

import yaml

from onmtlite.errors import UserError

_HINTS = {
    "\t": " Indent with spaces, not tabs.",
    "\xa0": " Replace the no-break space on this line or the one above.",
    "```": " Remove the lines of backticks.",
}
MAX_DEPTH = 50  # of nested lists and mappings
MAX_ALIASED = 1_000_000  # the nodes and characters that a file's aliases may stand for

_NULL = "tag:yaml.org,2002:null"


class _LimitedLoader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._aliased = 0
        self._sizes: dict[int, int] = {}  # of each finished node, with its aliases expanded

    def compose_node(self, parent: Any, index: Any) -> Any:
        start, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH and self.check_event(yaml.CollectionStartEvent):
            raise yaml.MarkedYAMLError(
                problem=f"nested more than {MAX_DEPTH} levels deep", problem_mark=start
            )
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            self._aliased += self._sizes.get(id(node), MAX_ALIASED + 1)  # an unfinished node holds itself
            if self._aliased > MAX_ALIASED:
                problem = f"the aliases stand for more than {MAX_ALIASED} characters"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=start)
        elif isinstance(node, yaml.ScalarNode):
            self._sizes[id(node)] = 1 + len(node.value)
        else:
            parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            self._sizes[id(node)] = 1 + sum(self._sizes[id(part)] for part in parts)
        return node


def compose(text: str, name: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, _LimitedLoader)
    except yaml.MarkedYAMLError as error:
        raise not_yaml(error, text, name) from None
    except yaml.YAMLError as error:
        raise UserError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None


def not_yaml(error: yaml.MarkedYAMLError, text: str, name: str) -> UserError:
    """With a hint at what cannot be seen, or came along in copying."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    hint = next((hint for sign, hint in _HINTS.items() if sign in near), "")
    return UserError(f"{name}:{line}: not valid YAML: {error.problem}.{hint}")


def place(name: str, node: yaml.Node) -> str:
    return f"{name}:{node.start_mark.line + 1}: "


def items(name: str, mapping: yaml.Node | None) -> list[tuple[str, str, yaml.Node]]:
    """Each key that has a value, its place and that value."""
    if mapping is None:
        return []
    if not isinstance(mapping, yaml.MappingNode):
        raise UserError(f"{place(name, mapping)}expected lines of the form `option: value`.")
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{place(name, key)}expected the name of an option.")
    return [(key.value, place(name, key), value) for key, value in mapping.value if value.tag != _NULL]


def words(node: yaml.Node) -> tuple[str, ...] | None:
    """Of a value or a list of values; none for anything deeper."""
    parts = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return tuple(part.value for part in parts) if all(isinstance(p, yaml.ScalarNode) for p in parts) else None
