"""The report of `onmtlite compare`."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from onmtlite.scoring.html_report import Chart, Curve, HtmlReport, add, add_chart, add_rows, add_table
from onmtlite.scoring.metrics import line_scores
from onmtlite.scoring.tokenizers import References


@dataclass(frozen=True)
class System:
    """A run, or a file of outputs."""

    name: str
    path: str = ""  # of a run's checkpoint
    facts: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    curves: Mapping[str, Curve] = field(default_factory=dict)  # by validation score
    outputs: Sequence[str] = ()


class ScoredSet(NamedTuple):
    sources: Sequence[str]  # none if they were not given
    references: References


class Row(NamedTuple):
    name: str
    cells: list[str]  # one for each system
    note: str = ""


def notes_of(sections: Mapping[str, Sequence[Row]]) -> list[str]:
    return [f"{row.name}: {row.note}" for rows in sections.values() for row in rows if row.note]


def page(
    systems: Sequence[System], sections: Mapping[str, Sequence[Row]], test: ScoredSet | None, worst: int
) -> str:
    report = HtmlReport("Comparison")
    table = add_table(body := report.body, ["", *(own.name for own in systems)])
    for title, rows in sections.items():
        add_rows(table, ([row.name, *row.cells] for row in rows), title)
    for note in notes_of(sections):
        add(body, "small", note)
    if scores := dict.fromkeys(score for own in systems for score in own.curves):
        add(body, "h2", "Validation")
        for score in scores:
            is_log = score.partition("/")[0] == "ppl"
            title = score.replace("ppl", "perplexity", is_log).replace("/", " on ", 1)
            add_chart(
                body, Chart(title, "step", [(own.name, own.curves.get(score, ())) for own in systems], is_log)
            )
    if test and worst:
        add(body, "h2", "The worst lines, by chrF")
        _add_worst_lines(body, systems, test, worst)
    return str(report)


def _add_worst_lines(body: Element, systems: Sequence[System], test: ScoredSet, count: int) -> None:
    """Each system's, with what the others made of the same lines."""
    scores = [line_scores(own.outputs, test.references) for own in systems]
    for place, own in enumerate(systems):
        details = add(body, "details", **({} if place else {"open": ""}))
        add(details, "summary", own.name)
        table = add_table(details)
        for index in heapq.nsmallest(count, scores[place], key=scores[place].__getitem__):
            rows = [["source", test.sources[index], ""]] if test.sources else []
            rows += [["reference", line, ""] for lines in test.references if (line := lines[index])]
            rows += [
                [other.name, other.outputs[index], f"{theirs[index]:.0f}" if index in theirs else ""]
                for other, theirs in zip(systems, scores, strict=True)
            ]
            add_rows(table, rows, f"Line {index + 1}")
