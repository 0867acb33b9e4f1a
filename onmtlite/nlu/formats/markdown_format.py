"""The Markdown of Rasa 1 and 2: `## intent:NAME` above a list."""

import re
from difflib import get_close_matches

from onmtlite.errors import UserError
from onmtlite.nlu.formats.blocks import blocks_of
from onmtlite.nlu.formats.collector import KINDS, Collector
from onmtlite.nlu.training_data import TrainingData

HEADING = re.compile(rf"^[ \t]*##+[ \t]*({'|'.join(KINDS)})[ \t]*:(.*)", re.IGNORECASE | re.MULTILINE)
_FIRST_WORD = re.compile(r"^[ \t]*#+[ \t]*([A-Za-z]+)", re.MULTILINE)
# A word and a name above a list, as opposed to a README's `## Intents` or a story's steps.
_NEAR_MISS = re.compile(r"^[ \t]*#+[ \t]*([A-Za-z]++)[ \t:：]++\S.*\s*+^[ \t]*-", re.MULTILINE)
_STORY_STEP = re.compile(r"^[ \t]*-[ \t]*(utter|action|respond)_", re.MULTILINE)
_COMMENT = re.compile(r"<!--.*?(-->|\Z)", re.DOTALL)


def read(text: str, file: str, collector: Collector) -> None:
    if not HEADING.search(text):
        if _STORY_STEP.search(text):
            return
        if not any(map(_resembles_a_kind, _NEAR_MISS.findall(text))):
            collector.warn(f"{file}:1", "the file is skipped, as it has no heading such as `## intent:NAME`.")
            return
    kind = name = ""
    for number, line in enumerate(_without_comments(text, file).split("\n"), 1):
        if not (line := line.strip()):
            continue
        place = f"{file}:{number}"
        if (heading := HEADING.match(line)) and heading[2].strip():
            kind, name = heading[1].lower(), heading[2].strip()
        elif line.startswith("#"):
            _other_heading(place, line, collector)
        elif not kind:
            collector.warn(place, "the line is skipped, as no heading comes before it.")
        elif line[0] in "-*+":
            if item := line[1:].lstrip():
                collector.add_item(place, kind, name, item)
        elif kind == "lookup":
            collector.add_lookup_file(place, name, line)
        else:
            collector.warn(place, "the line is skipped, as it does not start with `- `.")


def _resembles_a_kind(word: str) -> bool:
    return bool(get_close_matches(word.lower(), KINDS, cutoff=0.75))


def _other_heading(place: str, line: str, collector: Collector) -> None:
    word = _FIRST_WORD.match(line)
    is_section, has_colon = line.startswith("##"), ":" in line or "：" in line
    if (is_section and has_colon) or (word and _resembles_a_kind(word[1]) and (is_section or has_colon)):
        raise UserError(
            f"{place}: `{line}` is not one of the headings `## intent:NAME`, `## synonym:VALUE`, "
            "`## regex:NAME` and `## lookup:NAME`."
        )
    if is_section:
        collector.warn(place, f"`{line}` starts no block; the items below it go on with the one above.")


def _without_comments(text: str, file: str) -> str:
    def line_breaks(comment: re.Match[str]) -> str:
        if not comment[1]:
            line = text.count("\n", 0, comment.start()) + 1
            raise UserError(f"{file}:{line}: the comment is never closed with `-->`.")
        return "\n" * comment[0].count("\n")

    return _COMMENT.sub(line_breaks, text)


def write(data: TrainingData) -> str:
    return "\n".join(
        f"## {block.kind}:{block.name}\n" + "".join(f"- {item}\n" for item in block.items)
        for block in blocks_of(data)
    )
