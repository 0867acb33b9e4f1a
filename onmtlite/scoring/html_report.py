"""One HTML file that has no script and loads nothing. It is built as a tree, so text stays text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

Curve = Sequence[tuple[float, float]]

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b88000", "#56b4e9", "#777777")
_DASHES = ("none", "8 4", "2 3")  # for readers who cannot tell the colours apart
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 420, 20, 215  # of a chart's plot, in a picture of 450 by 255
_MOST_DOTS = 50  # on a curve
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
div { overflow-x: auto; }
table { border-collapse: collapse; margin: .75rem 0; }
th, td { text-align: start; vertical-align: top; padding: .2rem 1.5rem .2rem 0; }
td { white-space: pre-wrap; overflow-wrap: break-word; max-width: 45rem; }
tbody tr { border-bottom: 1px solid #8883; }
th[scope] { font-weight: normal; color: GrayText; }
th[colspan] { padding-top: .8rem; }
figure { display: inline-block; margin: 0 1rem 1rem 0; width: min(500px, 100%); }
figure > span { display: inline-block; margin-inline-end: 1rem; }
svg text { font-size: 12px; fill: currentColor; }
summary { cursor: pointer; font-weight: 600; }
small { display: block; color: GrayText; }
"""


class Chart(NamedTuple):
    title: str
    x_name: str
    curves: Sequence[tuple[str, Curve]]  # a curve's place gives its colour, so an empty one keeps a place
    is_log: bool = False
    x_marks: Mapping[str, float] = {}


class HtmlReport:
    def __init__(self, title: str) -> None:
        self._root = Element("html", lang="en")
        head, self.body = add(self._root, "head"), add(self._root, "body")
        add(head, "meta", charset="utf-8")
        add(head, "meta", http_equiv="Content-Security-Policy", content=_POLICY)
        add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
        add(head, "title", title)
        add(head, "style", _STYLE)
        add(self.body, "h1", title)

    def __str__(self) -> str:
        return f"<!doctype html>\n{tostring(self._root, 'unicode', method='html')}\n"


def add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    child = SubElement(parent, tag, {key.replace("_", "-"): str(value) for key, value in attributes.items()})
    child.text = text
    return child


def add_table(parent: Element, header: Sequence[str] = ()) -> Element:
    table = add(add(parent, "div"), "table")
    names = add(add(table, "thead"), "tr")
    for name in header:
        add(names, "th", name)
    return table


def add_rows(table: Element, rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Under a title, each row's first cell is its name."""
    section, rows = add(table, "tbody"), list(rows)
    if title:
        add(add(section, "tr"), "th", title, colspan=len(rows[0]))
    for row in rows:
        line = add(section, "tr")
        if title:
            add(line, "th", row[0], scope="row")
        for cell in row[bool(title) :]:
            add(line, "td", cell, dir="auto")


def add_chart(parent: Element, chart: Chart) -> None:
    """Its x axis starts at 0."""
    scale, unscale = (math.log, math.exp) if chart.is_log else (float, float)
    curves = [(name, [(x, y) for x, y in curve if math.isfinite(y)]) for name, curve in chart.curves]
    if not (points := [point for _, curve in curves for point in curve]):
        return
    last, heights = max(x for x, _ in points) or 1, [scale(y) for _, y in points]
    low, span = min(heights), max(heights) - min(heights) or 1
    add(figure := add(parent, "figure"), "figcaption", chart.title + " (log scale)" * chart.is_log)
    svg = add(figure, "svg", viewBox="0 0 450 255", role="img", aria_label=f"{chart.title} by {chart.x_name}")

    def x_of(x: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * x / last, 1)

    def y_of(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (scale(y) - low) / span, 1)

    for share in (0, 0.25, 0.5, 0.75, 1):
        x, y = round(share * last) if isinstance(last, int) else share * last, unscale(low + share * span)
        add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=y_of(y), y2=y_of(y), stroke="#8884")
        add(svg, "text", f"{y:.4g}", x=_LEFT - 8, y=y_of(y) + 4, text_anchor="end")
        add(svg, "text", f"{x:.10g}", x=x_of(x), y=_BOTTOM + 18, text_anchor="middle")
    add(svg, "text", chart.x_name, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 34, text_anchor="middle")
    for name, x in chart.x_marks.items():
        add(svg, "line", x1=x_of(x), x2=x_of(x), y1=_TOP, y2=_BOTTOM, stroke="#888")
        add(svg, "text", name, x=x_of(x), y=_TOP - 6, text_anchor="middle")
    for place, (name, curve) in enumerate(curves):
        colour, dashes = _COLOURS[place % len(_COLOURS)], _DASHES[place % len(_DASHES)]
        stroke = {"stroke": colour, "stroke_width": 2, "stroke_dasharray": dashes}
        add(svg, "polyline", points=" ".join(f"{x_of(x)},{y_of(y)}" for x, y in curve), fill="none", **stroke)
        for x, y in curve if len(curve) <= _MOST_DOTS else ():
            dot = add(svg, "circle", cx=x_of(x), cy=y_of(y), r=3, fill=colour)
            add(dot, "title", f"{y:.2f} at {chart.x_name} {x}")
        if curve:
            add(
                sample := add(add(figure, "span"), "svg", width=30, height=8),
                "line",
                x2=24,
                y1=4,
                y2=4,
                **stroke,
            )
            sample.tail = name
