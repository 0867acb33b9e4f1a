"""`onmtlite clean`."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Self

from pydantic import Field, model_validator

from onmtlite import registry
from onmtlite.data.aligned import TextOptions, idle_text_options
from onmtlite.data.corpora.pipeline import EMPTY_SIDE
from onmtlite.data.corpora.sources import Corpora, PairFileOptions, read_corpora
from onmtlite.data.records.files import suffix_of
from onmtlite.documents.formats import format_of
from onmtlite.errors import UserError
from onmtlite.io.files import STANDARD_STREAM, open_output
from onmtlite.options import Config, Options, Origin
from onmtlite.options.config import explain_missing

_JSON_LINES = ".jsonl"
_SHOWN_CHARACTERS = 100
_ONE_LINE = str.maketrans("\t\r\n", "   ")


class CleanOptions(Options):
    """Cleaning."""

    transforms: list[str] = Field(["filterall"], min_length=1, description="The filters, in this order.")
    output: str | None = Field(
        None,
        description="Gets the kept pairs, tab-separated or as .jsonl. Without it, they are only counted.",
    )
    output_tgt: str | None = Field(None, description="Gets the targets, and -output then only the sources.")
    rejected: str | None = Field(None, description="Gets the dropped pairs and their reasons, as JSON Lines.")
    samples: int = Field(3, ge=0, description="Dropped pairs to show for each reason.")

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if self.output_tgt and not self.output:
            raise ValueError("-output_tgt needs -output")
        if STANDARD_STREAM in (self.output, self.output_tgt, self.rejected):
            raise ValueError("The report goes to standard output, so name files for the pairs")
        for path in filter(None, [self.output, self.output_tgt]):
            is_other_format = (
                suffix_of(path) == ".csv" or format_of(path, "records") or format_of(path, "pairs")
            )
            if is_other_format and (self.output_tgt or suffix_of(path) != _JSON_LINES):
                raise ValueError(f"{path}: clean writes .tsv, .jsonl, or with -output_tgt two plain files")
        return self


OPTIONS = (CleanOptions, PairFileOptions, TextOptions, registry.transforms)


def run(config: Config) -> None:
    options = config.read(CleanOptions)
    if not config.values().get("train_src"):
        raise UserError(explain_missing(["train_src"]))
    corpora = read_corpora(config.with_values(Origin.DATA, {"transforms": options.transforms}), None)
    if others := corpora.train[0].transform_names:
        raise UserError(f"-transforms {others[0]} works on tokens, so give it to train or preprocess.")
    config.note_unread(idle_text_options(corpora.texts))
    counts: Counter[str] = Counter()
    samples: dict[str, list[str]] = defaultdict(list)
    with ExitStack() as files:
        write, write_tgt, reject = (
            _writer(files, path) for path in (options.output, options.output_tgt, options.rejected)
        )
        is_json = suffix_of(options.output or "") == _JSON_LINES
        for place, src, tgt, reason in _judged(corpora):
            counts[reason] += 1
            if reason:
                reject(_as_json(place=place, reason=reason, src=src, tgt=tgt))
                if len(samples[reason]) < options.samples:
                    samples[reason].append(f"{place}: {_shown(src)} → {_shown(tgt)}" if src or tgt else place)
            elif options.output_tgt:
                write(src.translate(_ONE_LINE))
                write_tgt(tgt.translate(_ONE_LINE))
            else:
                write(
                    _as_json(src=src, tgt=tgt)
                    if is_json
                    else f"{src.translate(_ONE_LINE)}\t{tgt.translate(_ONE_LINE)}"
                )
        total, kept = counts.total(), counts.pop("", 0)
        print(f"Kept {kept} of {total} pairs.")
        for reason, count in counts.most_common():
            print(f"\nDropped {count} ({count / total:.1%}) with {reason}", *samples[reason], sep="\n  ")
        if not kept:
            raise UserError("No pair is left, so nothing was written.")


def _judged(corpora: Corpora) -> Iterator[tuple[str, str, str, str]]:
    """Each pair's place, its two sides, and any reason to drop it."""
    for own in corpora.train:
        header = max(text.header_lines for text in own.sides)
        for (number, row), (_, judged) in zip(own.all_rows(), own.rows(), strict=True):
            shown = row if isinstance(judged, str) else judged
            src, tgt = ("", "") if isinstance(shown, str) else shown[:2]
            reason = judged if isinstance(judged, str) else "" if src.strip() and tgt.strip() else EMPTY_SIDE
            if number > header:
                yield f"{own.files[0]}:{number}", src, tgt, reason


def _writer(files: ExitStack, path: str | None) -> Callable[[str], object]:
    stream = files.enter_context(open_output(path)) if path else None
    return lambda line: stream and stream.write(f"{line}\n".encode())


def _as_json(**fields: str) -> str:
    return json.dumps(fields, ensure_ascii=False)


def _shown(text: str) -> str:
    """Quoted, so that a terminal does not act on control characters."""
    return repr(text[:_SHOWN_CHARACTERS]) + "…" * (len(text) > _SHOWN_CHARACTERS)
