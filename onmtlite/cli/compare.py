"""`onmtlite compare`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self, cast, get_args

from pydantic import Field, model_validator

from onmtlite.api.translation import Translator
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.cli.compare_page import Row, ScoredSet, System, notes_of, page
from onmtlite.cli.score import SIGNIFICANT, references_in
from onmtlite.data.aligned import TextOptions, idle_text_options, read_aligned
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import BEST, checkpoint_path, find_checkpoint, saved_steps
from onmtlite.io.container import intact
from onmtlite.io.files import STANDARD_STREAM, open_output
from onmtlite.io.hub import is_pretrained
from onmtlite.io.storage import file_name, is_file, without_secrets
from onmtlite.options import Config, Options
from onmtlite.scoring.metrics import AnyMetric, MetricName, RougeOptions, Scoring, paired_bootstrap
from onmtlite.scoring.tokenizers import BleuOptions

_ABSENT = "-"
_NOT_COMPARED = ("save_model", "log_file", "config", "tensorboard_log_dir")  # they only name the run
_P_VALUES = f"; p by paired bootstrap against the first, * if below {SIGNIFICANT}"
_WIDEST_CELL = 40  # in the terminal


class CompareOptions(Options):
    """What to compare."""

    systems: list[str] = Field(
        min_length=1,
        description="Runs (a -save_model prefix, a checkpoint or a pretrained model) or files of outputs. "
        "The first is the baseline.",
    )
    src: str | None = Field(None, description="Test sources, which each run translates with its defaults.")
    ref: list[str] = Field([], description="Their references, to score the outputs by.")
    metrics: list[AnyMetric] = Field(["BLEU", "chrF"], min_length=1, description="As for `score`.")
    bootstrap_samples: int = Field(1000, ge=100, le=100000, description="Resamples for the p-values.")
    gpu: int = Field(-1, ge=-1, description="The GPU that runs translate on; -1 is the CPU.")
    output: str | None = Field(None, description="Also write an HTML report with curves and the worst lines.")
    worst: int = Field(20, ge=0, description="Lines that the report shows for each system.")

    def idle(self) -> set[str]:
        idle = set() if self.ref else {"metrics", "bootstrap_samples", "worst"}
        return idle | (set() if self.src else {"gpu"}) | (set() if self.output else {"worst"})

    @model_validator(mode="after")
    def _can_be_done(self) -> Self:
        if self.src and not self.ref:
            raise ValueError("-src needs its references as -ref")
        if STANDARD_STREAM in (*self.systems, self.src, *self.ref, self.output):
            raise ValueError("compare takes files, and not standard input or output")
        return self


OPTIONS = (CompareOptions, TextOptions, BleuOptions, RougeOptions)


def run(config: Config) -> None:
    options, text = config.read(CompareOptions), config.read(TextOptions)
    scoring = Scoring.read(config, options.metrics if options.ref else [])
    files = [text.side(path, 1) for path in options.ref]
    files += [text.side(options.src, 0)] if options.src else []
    config.note_unread([*idle_text_options(files), *scoring.idle_options])
    runs = {name: _open_run(name) for name in options.systems if _is_run(name)}
    outputs = [TextOptions().file(name) for name in options.systems if name not in runs]  # always UTF-8
    if outputs and not options.ref:
        raise UserError(f"{outputs[0]} is no checkpoint; to score it as a file of outputs, give -ref.")
    if runs and options.ref and not options.src:
        raise UserError(f"{next(iter(runs))} is a run, so it needs the sources to translate as -src.")
    systems, test = [runs.get(name) or System(without_secrets(name)) for name in options.systems], None
    if options.ref:
        columns = list(zip(*read_aligned(*files, *outputs), strict=True))
        if not columns:
            raise UserError(f"{files[0]} has no lines to score.")
        named = zip(files[: len(options.ref)], columns, strict=False)
        references = [each for file, lines in named for each in references_in(file, lines)]
        test = ScoredSet(columns[len(files) - 1] if options.src else (), references)
        given = iter(columns[len(files) :])
        systems = [
            replace(
                own, outputs=_translated(own.path, test.sources, options.gpu) if own.path else next(given)
            )
            for own in systems
        ]
    sections = {
        "Test scores": list(_scores(systems, test, scoring, options.bootstrap_samples)) if test else [],
        "Training": _rows([own.facts for own in systems]),
        "Options that differ": _differences(systems),
    }
    sections = {title: rows for title, rows in sections.items() if rows}
    print(_as_text([own.name for own in systems], sections))
    if options.output:
        with open_output(options.output) as file:
            file.write(page(systems, sections, test, options.worst).encode())


def _is_run(name: str) -> bool:
    if is_pretrained(name) or file_name(name).endswith(".pt"):
        return True
    if not (is_file(name) or os.path.exists(name) or saved_steps(name.removesuffix(BEST))):
        raise UserError(f"There is no file {name}, and no run with that -save_model prefix.")
    return not is_file(name) and bool(saved_steps(name.removesuffix(BEST)))


def _open_run(name: str) -> System:
    """A prefix's curves are its newest checkpoint's, even where it stands for an earlier one."""
    checkpoint = Checkpoint.open(find_checkpoint(name))
    training, prefix = checkpoint.training, name.removesuffix(BEST)
    steps = [] if is_pretrained(name) or is_file(name) else saved_steps(prefix)
    newest = Checkpoint.open(checkpoint_path(prefix, steps[-1])) if steps else checkpoint
    with intact(checkpoint.path):
        facts = {"step": str(checkpoint.step)} if checkpoint.step else {}
        if "seconds" in training:
            facts["minutes"] = f"{training['seconds'] / 60:.1f}"
        facts |= {f"{split} pairs": str(size) for split, size in training.get("data_sizes", {}).items()}
        history = list(newest.training.get("history", []))
        scores: dict[str, Any] = training.get("scores") or next(
            (h for h in history if h["step"] == checkpoint.step), {}
        )
        facts |= {f"valid {key}": f"{value:.2f}" for key, value in scores.items() if _is_shown(key)}
        # What was given comes first, so that the values that were in force replace it.
        groups = (training.get(group, {}) for group in ("given", "optimizer", "options"))
        options = {
            key: value for group in (*groups, checkpoint.model_options) for key, value in group.items()
        }
        curves: dict[str, list[tuple[float, float]]] = {}
        for record in history:
            for key in filter(_is_shown, record):
                curves.setdefault(key, []).append((record["step"], record[key]))
    return System(without_secrets(name), checkpoint.path, facts, options, curves)


def _is_shown(score: str) -> bool:
    return score.partition("/")[0] not in ("step", "xent")


def _translated(path: str, sources: Sequence[str], gpu: int) -> list[str]:
    return [own.text for own in Translator.load(path, gpu=gpu).translate(sources)]


def _scores(systems: Sequence[System], test: ScoredSet, scoring: Scoring, samples: int) -> Iterator[Row]:
    scoring = replace(scoring, bleu=scoring.tokenizing(test.references))
    for scores in zip(*(scoring.scores(own.outputs, test.references) for own in systems), strict=True):
        name, cells = scores[0].name, [f"{score.value:.2f}" for score in scores]
        if name in get_args(MetricName):
            for place, own in enumerate(systems[1:], 1):
                p_value = paired_bootstrap(
                    cast(MetricName, name),
                    own.outputs,
                    systems[0].outputs,
                    test.references,
                    scoring.bleu,
                    samples,
                ).p_value
                cells[place] += f" (p = {p_value:.3f}){' *' * (p_value < SIGNIFICANT)}"
        yield Row(
            name, cells, scores[0].method + _P_VALUES * (name in get_args(MetricName) and len(cells) > 1)
        )


def _rows(values: Sequence[dict[str, str]]) -> list[Row]:
    names = dict.fromkeys(name for own in values for name in own)
    return [Row(name, [own.get(name, _ABSENT) for own in values]) for name in names]


def _differences(systems: Sequence[System]) -> list[Row]:
    rows = _rows([{key: _written(own.options[key]) for key in sorted(own.options)} for own in systems])
    return [
        row._replace(name=f"-{row.name}")
        for row in rows
        if row.name not in _NOT_COMPARED
        and len({cell for cell, own in zip(row.cells, systems, strict=True) if own.path}) > 1
    ]


def _written(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_written, value)) or "none"
    return f"{value:.10g}" if isinstance(value, float) else "none" if value in (None, "") else str(value)


def _as_text(names: Sequence[str], sections: dict[str, list[Row]]) -> str:
    def shown(cell: str) -> str:
        cell = "".join(character if character.isprintable() else " " for character in cell)
        return cell if len(cell) <= _WIDEST_CELL else f"…{cell[1 - _WIDEST_CELL :]}"

    table = [["", *names]]
    for title, rows in sections.items():
        table += [[title, *[""] * len(names)], *([f"  {row.name}", *row.cells] for row in rows)]
    table = [list(map(shown, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    return "\n".join([*lines, "", *notes_of(sections)]).rstrip()
