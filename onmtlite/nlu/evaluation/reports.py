"""An evaluation as log lines, as Rasa's files and as a page."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onmtlite.nlu.evaluation import html_report, plots
from onmtlite.nlu.evaluation.audit import Audit
from onmtlite.nlu.evaluation.outcomes import Evaluation, Outcome, report, title_of
from onmtlite.nlu.formats.text import write_text
from onmtlite.nlu.message import FALLBACK_INTENT

logger = logging.getLogger(__name__)


def log_line(name: str, measures: Mapping[str, str], prefix: str = "") -> None:
    scores = ", ".join(f"{measure} {value}" for measure, value in measures.items())
    logger.info("%s%s: %s.", prefix, title_of(name), scores)


def log_scores(evaluation: Evaluation) -> None:
    for name, outcome in evaluation.outcomes.items():
        log_line(name, {measure: f"{100 * value:.1f}" for measure, value in outcome.summary().items()})
    if evaluation.fallbacks:
        total = len(evaluation.outcomes["intent"].pairs)
        logger.info(
            "%d of %d examples got %s, which was undone for scoring.",
            evaluation.fallbacks,
            total,
            FALLBACK_INTENT,
        )
    if evaluation.trade_off.suggestion() is not None:
        logger.info("%s", evaluation.trade_off.advice())


def write_page(evaluation: Evaluation, audit: Audit | None, folder: Path) -> None:
    write_text(path := str(folder / "report.html"), html_report.page(evaluation, audit))
    if audit and audit.suspects:
        logger.info(
            "%s lists the examples that may be mislabelled (%d) and the pairs of intents that overlap (%d).",
            *(path, len(audit.suspects), len(audit.overlaps)),
        )


def write_reports(evaluation: Evaluation, folder: Path, *, successes: bool, errors: bool, plot: bool) -> None:
    for name, outcome in evaluation.outcomes.items():
        write_json(folder / f"{name}_report.json", report(outcome.pairs))
        lists = {"successes": successes and outcome.successes, "errors": errors and outcome.errors}
        for kind, records in lists.items():
            path = folder / f"{name}_{kind}.json"
            if records:
                write_json(path, records)
            else:
                path.unlink(missing_ok=True)  # an earlier run's would pass for this one's
        if plot and outcome.unit != "span":
            _plot(name, outcome, folder)
    logger.info("Wrote the reports to %s.", folder)


def _plot(name: str, outcome: Outcome, folder: Path) -> None:
    plots.confusion_matrix(outcome, folder / f"{name}_confusion_matrix.png")
    if outcome.confidences:
        plots.histogram(outcome, folder / f"{name}_histogram.png")


def write_json(path: Path, value: Any) -> None:
    write_text(str(path), json.dumps(value, ensure_ascii=False, indent=2) + "\n")
