"""`onmtlite nlu parse`."""

import json
from collections.abc import Iterator

from pydantic import Field

from onmtlite.cli.nlu.shared import ModelFlags
from onmtlite.data.aligned import EncodingOptions
from onmtlite.io.files import STANDARD_STREAM, is_stream, open_output, read_lines
from onmtlite.nlu.message import check_length
from onmtlite.options.paths import refuse_overwriting

ALIASES = {"m": "model"}


class NluParseFlags(ModelFlags, EncodingOptions):
    """Parsing."""

    text: list[str] = Field([], min_length=1, description="Messages, each in quotes, in place of -input.")
    input: str = Field(
        STANDARD_STREAM, description="A file with a message on each line; - is standard input."
    )
    output: str = Field(STANDARD_STREAM, description="The file for the results; - is standard output.")

    def idle(self) -> set[str]:
        return {"input", "encoding"} if self.text else set()


OPTIONS = NluParseFlags


def run(flags: NluParseFlags) -> None:
    interpreter = flags.interpreter()
    refuse_overwriting("output", flags.output, {"model": [interpreter.path or ""]})  # -m may lack the suffix
    texts = flags.text or _messages(flags)
    if not flags.text and is_stream(flags.input):  # a program at the other end may wait for each answer
        results: Iterator[object] = map(interpreter.parse, texts)
    else:  # a bad line is found before any work
        results = interpreter.parse_many(list(texts))
    with open_output(flags.output) as output:
        for result in results:
            output.write(f"{json.dumps(result, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
            output.flush()


def _messages(flags: NluParseFlags) -> Iterator[str]:
    for number, line in enumerate(read_lines(flags.input, flags.encoding), 1):
        check_length(line, f"{'standard input' if flags.input == STANDARD_STREAM else flags.input}:{number}")
        yield line
