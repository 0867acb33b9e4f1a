"""One page that needs no other file and no script: scores, the fallback's trade-off, and the data's audit."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from onmtlite.nlu.evaluation.audit import MIN_EXAMPLES, Audit
from onmtlite.nlu.evaluation.outcomes import Evaluation, title_of
from onmtlite.nlu.evaluation.thresholds import FallbackTradeOff, Verdict

MAX_SUSPECTS = 2000
MAX_OVERLAPS = 50
_SHOWN_FOR_AN_OVERLAP = 3
_WIDTH, _HEIGHT = 500, 250  # of the plot
_LINES: dict[Verdict, str] = {"right": "", "wrong": "8 4", "out of scope": "2 3"}  # their dashes

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>NLU report</title>
<style>
:root { color-scheme: light dark; font: 100%/1.5 system-ui, sans-serif; }
body { max-width: 70rem; margin: auto; padding: 0 1rem 2rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; }
tr { vertical-align: top; border-bottom: 1px solid #8886; }
th, td { text-align: start; padding: .3rem 1rem .3rem 0; }
td { white-space: pre-line; overflow-wrap: break-word; max-width: 30rem; }
svg { max-width: 44rem; font-size: 13px; fill: currentColor; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; }
.grid { stroke: #8886; stroke-width: 1; }
.line0 { color: light-dark(#a3141c, #ff9aa0); }
.line1 { color: light-dark(#1450a3, #8ab8ff); }
.line2 { color: light-dark(#14691e, #7fd88a); }
</style>
<h1>NLU report</h1>"""


def page(evaluation: Evaluation, audit: Audit | None) -> str:
    scores = (
        (
            title_of(name),
            ", ".join(f"{measure} {100 * own:.1f}" for measure, own in outcome.summary().items()),
        )
        for name, outcome in evaluation.outcomes.items()
    )
    parts = [_HEAD, "<h2>Scores</h2>", _table(["Task", "In percent"], scores)]
    if (trade_off := evaluation.trade_off).confidences:
        parts += [
            "<h2>Fallback threshold</h2>",
            _paragraph(trade_off.advice().replace("`", "")),
            *_plot(trade_off),
        ]
    return "\n".join([*parts, *(_audit(audit) if audit else ()), "</html>\n"])


def _audit(audit: Audit) -> Iterator[str]:
    yield "<h2>Intents that overlap</h2>"
    yield _paragraph(
        "Examples of one look like the other's. Merge the two, or make their examples more distinct."
    )
    yield _table(
        ["Intents", "Confused", "Examples"],
        (
            (
                "\n".join(overlap.intents),
                f"{overlap.share:.0%} ({len(overlap.suspects)})",
                "\n".join(own.example.text for own in overlap.suspects[:_SHOWN_FOR_AN_OVERLAP]),
            )
            for overlap in audit.overlaps[:MAX_OVERLAPS]
        ),
    )
    yield "<h2>Examples that may be mislabelled</h2>"
    yield _paragraph(
        f"{len(audit.suspects)} of {audit.examples} examples fit another intent better, judged by the rest "
        f"of this data. The likeliest mistakes come first, up to {MAX_SUSPECTS}. A lead near 2 is a clear "
        f"case, and one near 0 a close call. Intents with fewer than {MIN_EXAMPLES} examples are not checked."
    )
    yield _table(
        ["Example", "Labelled", "Looks like", "Lead", "Place"],
        (
            (
                own.example.text,
                own.example.full_intent or "",
                own.likelier_intent,
                f"{own.lead:.2f}",
                own.example.place,
            )
            for own in audit.suspects[:MAX_SUSPECTS]
        ),
    )


def _plot(trade_off: FallbackTradeOff) -> Iterator[str]:
    def line(points: Iterable[tuple[float, float]], attributes: str) -> str:
        pairs = " ".join(f"{x * _WIDTH:.1f},{(1 - y) * _HEIGHT:.1f}" for x, y in points)
        return f'<polyline points="{pairs}" {attributes}/>'

    def label(x: float, y: float, text: str, anchor: str = "middle") -> str:
        return (
            f'<text x="{x * _WIDTH:.1f}" y="{(1 - y) * _HEIGHT + 4:.1f}" text-anchor="{anchor}">{text}</text>'
        )

    title = "The share that falls back at each threshold"
    yield f'<svg viewBox="-50 -40 {_WIDTH + 200} {_HEIGHT + 85}" role="img" aria-label="{title}">'
    yield label(0.5, 1.11, title) + label(0.5, -0.14, "Threshold")
    for tick in (0, 0.25, 0.5, 0.75, 1):
        yield line([(0, tick), (1, tick)], 'class="grid"') + label(-0.01, tick, f"{tick:.0%}", "end")
        yield label(tick, -0.06, str(tick))
    if (suggested := trade_off.suggestion()) is not None:
        yield line([(suggested, 0), (suggested, 1)], 'class="grid"') + label(suggested, 1.04, "suggested")
    shares = {step / 100: trade_off.fallback_shares(step / 100) for step in range(101)}
    for number, (verdict, dashes) in enumerate(_LINES.items()):
        if verdict in trade_off.confidences:
            style, height = f'stroke-dasharray="{dashes}"', 0.9 - number / 10
            curve = line(((threshold, own[verdict]) for threshold, own in shares.items()), style)
            legend = line([(1.03, height), (1.08, height)], style) + label(1.09, height, verdict, "start")
            yield f'<g class="line{number}">{curve}{legend}</g>'
    yield "</svg>"


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = "\n".join("<tr>" + "".join(f'<td dir="auto">{escape(cell)}' for cell in row) for row in rows)
    head = "".join(f"<th>{name}" for name in header)
    return f'<div class="table"><table><tr>{head}\n{body}</table></div>' if body else "<p>None.</p>"
