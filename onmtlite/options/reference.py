"""A schema as `-h` text and as Markdown."""

import textwrap

from onmtlite.options.schema import Option, Schema

_HELP_COLUMN = 34
_HELP_WIDTH = 110
_PLACEHOLDERS = {int: "N", float: "X"}


def help_text(usage: str, summary: str, schema: Schema) -> str:
    lines = [f"usage: {usage}", "", summary]
    for heading, options in schema.sections().items():
        lines += ["", f"{heading}:"]
        for option in options:
            flag = f"  {_usage(option)}"
            default = _default(option)
            text = _meaning(option) + (f" [{default}]" if default else "")
            wrapped = textwrap.wrap(text, _HELP_WIDTH - _HELP_COLUMN) or [""]
            if len(flag) < _HELP_COLUMN:
                flag = flag.ljust(_HELP_COLUMN) + wrapped.pop(0)
            lines += [flag, *(" " * _HELP_COLUMN + line for line in wrapped)]
    return "\n".join(lines)


def markdown(schema: Schema) -> str:
    lines = []
    for heading, options in schema.sections().items():
        lines += [f"### {heading}", "", "| Option | Default | Meaning |", "|---|---|---|"]
        lines += [f"| `{_usage(option)}` | {_default(option)} | {_meaning(option)} |" for option in options]
        lines.append("")
    return "\n".join(lines)


def _usage(option: Option) -> str:
    if option.value_type is bool:
        return f"-{option.name}"
    placeholder = "NAME" if option.choices else _PLACEHOLDERS.get(option.scalar_type, "TEXT")
    return f"-{option.name} {placeholder}{' ...' if option.is_list else ''}"


def _meaning(option: Option) -> str:
    choices = f" Choices: {', '.join(map(str, option.choices))}." if option.choices else ""
    return f"{option.field.description or ''}{choices}"


def _default(option: Option) -> str:
    if option.field.is_required():
        return "required"
    default = option.field.get_default(call_default_factory=True)
    if isinstance(default, bool):
        return "on" if default else "off"
    if isinstance(default, list):
        return " ".join(map(str, default))
    return "" if default is None else str(default)
