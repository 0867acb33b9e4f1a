"""The report of `onmtlite compare`: one HTML file with no script, built as a tree so that text stays text."""

import heapq
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from onmtlite.scoring.metrics import line_scores
from onmtlite.scoring.tokenizers import References

Curve = Sequence[tuple[float, float]]  # steps and scores

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b88000", "#56b4e9", "#777777")
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 420, 15, 215  # of a chart's plot, in a picture of 450 by 255
_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
table { border-collapse: collapse; margin: .75rem 0; }
th, td { text-align: start; vertical-align: top; padding: .15rem 1.5rem .15rem 0; }
td { white-space: pre-wrap; overflow-wrap: anywhere; }
th { font-weight: normal; color: GrayText; }
th[colspan], thead th { font-weight: 600; color: inherit; padding-top: .8rem; }
th[colspan] { border-bottom: 1px solid #8886; }
figure { display: inline-block; margin: 0 1rem 1rem 0; width: min(450px, 100%); }
svg text { font-size: 12px; fill: currentColor; }
summary { cursor: pointer; font-weight: 600; }
small { display: block; color: GrayText; }
"""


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
    html = Element("html", lang="en")
    head, body = _add(html, "head"), _add(html, "body")
    _add(head, "meta", charset="utf-8")
    _add(
        head,
        "meta",
        http_equiv="Content-Security-Policy",
        content="default-src 'none'; style-src 'unsafe-inline'",
    )
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    _add(head, "title", ", ".join(own.name for own in systems))
    _add(head, "style", _STYLE)
    _add(body, "h1", "Comparison")
    _add_table(body, systems, sections)
    if scores := dict.fromkeys(score for own in systems for score in own.curves):
        _add(body, "h2", "Validation")
        _add_names(_add(body, "p"), "span", systems, runs_only=True)
        for score in scores:
            _add_chart(body, score, [own.curves.get(score, ()) for own in systems])
    if test and worst:
        _add(body, "h2", "The worst lines, by chrF")
        _add_worst_lines(body, systems, test, worst)
    return f"<!doctype html>\n{tostring(html, 'unicode', method='html')}\n"


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    child = SubElement(parent, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    child.text = text
    return child


def _colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def _add_names(parent: Element, tag: str, systems: Sequence[System], runs_only: bool = False) -> None:
    for place, own in enumerate(systems):
        if own.curves or not runs_only:
            _add(_add(parent, tag), "span", "● ", style=f"color: {_colour(place)}").tail = f"{own.name} "


def _add_table(body: Element, systems: Sequence[System], sections: Mapping[str, Sequence[Row]]) -> None:
    table = _add(body, "table")
    _add(names := _add(_add(table, "thead"), "tr"), "td")
    _add_names(names, "th", systems)
    for title, rows in sections.items():
        _add_section(table, title, rows)
    for note in notes_of(sections):
        _add(body, "small", note)


def _add_section(table: Element, title: str, rows: Sequence[Row]) -> None:
    section = _add(table, "tbody")
    _add(_add(section, "tr"), "th", title, colspan=1 + len(rows[0].cells))
    for row in rows:
        _add(line := _add(section, "tr"), "th", row.name, scope="row")
        for cell in row.cells:
            _add(line, "td", cell, dir="auto")


def _add_chart(body: Element, score: str, curves: Sequence[Curve]) -> None:
    is_log = score.partition("/")[0] == "ppl"
    scale, unscale = (math.log, math.exp) if is_log else (float, float)
    curves = [[(step, value) for step, value in curve if math.isfinite(value)] for curve in curves]
    if not (points := [point for curve in curves for point in curve]):
        return
    last, values = max(step for step, _ in points) or 1, [scale(value) for _, value in points]
    low, span = min(values), max(values) - min(values) or 1
    title = score.replace("ppl", "perplexity", is_log).replace("/", " on ", 1) + " (log scale)" * is_log
    _add(figure := _add(body, "figure"), "figcaption", title)
    svg = _add(figure, "svg", viewBox="0 0 450 255", role="img", aria_label=f"{title} by step")

    def x_of(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / last, 1)

    def y_of(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (scale(value) - low) / span, 1)

    for share in (0, 0.25, 0.5, 0.75, 1):
        y, step = y_of(value := unscale(low + share * span)), round(share * last)
        _add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="#8884")
        _add(svg, "text", f"{value:.4g}", x=_LEFT - 8, y=y + 4, text_anchor="end")
        _add(svg, "text", str(step), x=x_of(step), y=_BOTTOM + 18, text_anchor="middle")
    _add(svg, "text", "step", x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 34, text_anchor="middle")
    for place, curve in enumerate(curves):
        path = " ".join(f"{x_of(step)},{y_of(value)}" for step, value in curve)
        _add(svg, "polyline", points=path, fill="none", stroke=_colour(place), stroke_width=2)
        for at, value in curve:
            dot = _add(svg, "circle", cx=x_of(at), cy=y_of(value), r=3, fill=_colour(place))
            _add(dot, "title", f"{value:.2f} at step {at}")


def _add_worst_lines(body: Element, systems: Sequence[System], test: ScoredSet, count: int) -> None:
    """Each system's, with what the others made of the same lines."""
    scores = [line_scores(own.outputs, test.references) for own in systems]
    for place, own in enumerate(systems):
        details = _add(body, "details", **({} if place else {"open": ""}))
        _add(details, "summary", own.name)
        table = _add(details, "table")
        for index in heapq.nsmallest(count, scores[place], key=scores[place].__getitem__):
            rows = [Row("source", [test.sources[index], ""])] if test.sources else []
            rows += [Row("reference", [line, ""]) for lines in test.references if (line := lines[index])]
            rows += [
                Row(other.name, [other.outputs[index], f"{theirs[index]:.0f}" if index in theirs else ""])
                for other, theirs in zip(systems, scores, strict=True)
            ]
            _add_section(table, f"Line {index + 1}", rows)
