"""YAML as nodes, which know their lines and keep every value as the text that was typed."""

import yaml

from onmtlite.errors import UserError

_NULL = "tag:yaml.org,2002:null"


def compose(text: str, name: str) -> yaml.Node | None:
    try:
        return yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{name}:{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{name}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise UserError(f"{name}: nested too deeply for a config file.") from None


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
