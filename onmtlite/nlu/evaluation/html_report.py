"""The report of `nlu test`: scores, the fallback's trade-off, and the data's audit."""

from collections.abc import Sequence
from typing import get_args
from xml.etree.ElementTree import Element

from onmtlite.nlu.evaluation.audit import MIN_EXAMPLES, Audit
from onmtlite.nlu.evaluation.outcomes import Evaluation, title_of
from onmtlite.nlu.evaluation.thresholds import FallbackTradeOff, Verdict
from onmtlite.scoring.html_report import Chart, HtmlReport, add, add_chart, add_rows, add_table

MAX_SUSPECTS = 2000
MAX_OVERLAPS = 50
_SHOWN_FOR_AN_OVERLAP = 3


def page(evaluation: Evaluation, audit: Audit | None) -> str:
    report = HtmlReport("NLU report")
    add(report.body, "h2", "Scores")
    scores = [
        (title_of(name), ", ".join(f"{key} {100 * own:.1f}" for key, own in outcome.summary().items()))
        for name, outcome in evaluation.outcomes.items()
    ]
    _add_table(report.body, ["Task", "In percent"], scores)
    if evaluation.trade_off.confidences:
        _add_trade_off(report.body, evaluation.trade_off)
    if audit:
        _add_audit(report.body, audit)
    return str(report)


def _add_trade_off(body: Element, trade_off: FallbackTradeOff) -> None:
    add(body, "h2", "Fallback threshold")
    add(body, "p", trade_off.advice().replace("`", ""))
    shares = {step / 100: trade_off.fallback_shares(step / 100) for step in range(101)}
    curves = [
        (verdict, [(threshold, 100 * own[verdict]) for threshold, own in shares.items() if verdict in own])
        for verdict in get_args(Verdict)
    ]
    marks = {} if (suggested := trade_off.suggestion()) is None else {"suggested": suggested}
    add_chart(body, Chart("Percent of examples that fall back", "threshold", curves, x_marks=marks))


def _add_audit(body: Element, audit: Audit) -> None:
    add(body, "h2", "Intents that overlap")
    add(
        body,
        "p",
        "Examples of one look like the other's. Merge the two, or make their examples more distinct.",
    )
    overlaps = [
        (
            "\n".join(overlap.intents),
            f"{overlap.share:.0%} ({len(overlap.suspects)})",
            "\n".join(own.example.text for own in overlap.suspects[:_SHOWN_FOR_AN_OVERLAP]),
        )
        for overlap in audit.overlaps[:MAX_OVERLAPS]
    ]
    _add_table(body, ["Intents", "Confused", "Examples"], overlaps)
    add(body, "h2", "Examples that may be mislabelled")
    add(
        body,
        "p",
        f"{len(audit.suspects)} of {audit.examples} examples fit another intent better, judged by the rest "
        f"of this data. The likeliest mistakes come first, up to {MAX_SUSPECTS}. A lead near 2 is a clear "
        "case, and one near 0 a close call. "
        f"Intents with fewer than {MIN_EXAMPLES} examples are not checked.",
    )
    suspects = [
        (
            own.example.text,
            own.example.full_intent or "",
            own.likelier_intent,
            f"{own.lead:.2f}",
            own.example.place,
        )
        for own in audit.suspects[:MAX_SUSPECTS]
    ]
    _add_table(body, ["Example", "Labelled", "Looks like", "Lead", "Place"], suspects)


def _add_table(body: Element, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        add_rows(add_table(body, header), rows)
    else:
        add(body, "p", "None.")
