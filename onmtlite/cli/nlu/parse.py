"""`onmtlite nlu parse`."""

import json
from collections.abc import Iterator

from pydantic import Field

from onmtlite.cli.nlu.shared import ModelFlags
from onmtlite.data.aligned import EncodingOptions
from onmtlite.errors import UserError
from onmtlite.io.files import STANDARD_STREAM, is_stream, open_output, read_lines
from onmtlite.io.storage import is_same_file
from onmtlite.nlu.message import check_length

ALIASES = {"m": "model"}


class Flags(ModelFlags, EncodingOptions):
    """Parsing."""

    text: list[str] = Field([], min_length=1, description="Messages, each in quotes, in place of -input.")
    input: str = Field(
        STANDARD_STREAM, description="A file with a message on each line; - is standard input."
    )
    output: str = Field(STANDARD_STREAM, description="The file for the results; - is standard output.")

    def idle(self) -> set[str]:
        return {"input", "encoding"} if self.text else set()


def run(flags: Flags) -> None:
    if is_same_file(flags.input, flags.output):
        raise UserError(f"--output would replace the input {flags.input}; name another file.")
    interpreter = flags.interpreter()
    texts = flags.text or _messages(flags)
    if not flags.text and is_stream(flags.input):  # a program at the other end may wait for each answer
        results: Iterator[object] = map(interpreter.parse, texts)
    else:  # a bad line is found before any work
        results = interpreter.parse_many(list(texts))
    with open_output(flags.output) as output:
        for result in results:
            output.write(f"{json.dumps(result, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
            output.flush()


def _messages(flags: Flags) -> Iterator[str]:
    for number, line in enumerate(read_lines(flags.input, flags.encoding), 1):
        check_length(line, f"{'standard input' if flags.input == STANDARD_STREAM else flags.input}:{number}")
        yield line
