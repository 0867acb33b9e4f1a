"""`onmtlite nlu test`."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import Field

from onmtlite.cli.nlu.shared import (
    DATA_ALIASES,
    DEFAULT_CONFIG,
    DataFlags,
    DomainFlags,
    ModelFlags,
    PipelineFlags,
    Threads,
)
from onmtlite.errors import UserError, require_extra
from onmtlite.io.storage import check_writable, local_only
from onmtlite.nlu import TrainingData
from onmtlite.nlu.evaluation import plots
from onmtlite.nlu.evaluation.audit import audit
from onmtlite.nlu.evaluation.experiments import compare, cross_validate
from onmtlite.nlu.evaluation.outcomes import evaluate
from onmtlite.nlu.evaluation.reports import log_scores, write_json, write_page, write_reports
from onmtlite.nlu.runs import gather

ALIASES = {
    "m": "model",
    "c": "config",
    "d": "domain",
    "f": "folds",
    "r": "runs",
    "p": "percentages",
    **DATA_ALIASES,
}


class NluTestFlags(PipelineFlags, DomainFlags, DataFlags, ModelFlags):
    """Testing."""

    out: str = Field("results", description="The folder for reports and plots.")
    successes: bool = Field(False, description="Also list the right predictions.")
    no_errors: bool = Field(False, description="Do not list the wrong predictions.")
    no_plot: bool = Field(False, description="Draw no plots, which need the `plot` extra.")
    no_audit: bool = Field(False, description="Do not look for mislabelled examples and overlapping intents.")
    cross_validation: bool = Field(False, description="Train and test -config on folds of the data.")
    folds: int = Field(5, ge=2, description="For cross-validation.")
    config: list[str] = Field(
        [DEFAULT_CONFIG], min_length=1, description="One to cross-validate; several, or a folder, to compare."
    )
    runs: int = Field(3, gt=0, description="Splits on which configs are compared.")
    percentages: list[Annotated[int, Field(ge=0, lt=100)]] = Field(
        [0, 25, 50, 75], min_length=1, description="Shares of the training data to leave out in a comparison."
    )
    random_seed: int = Field(0, description="For the folds and splits.")
    num_threads: Threads = None

    @property
    def compares(self) -> bool:
        return len(self.config) > 1 or os.path.isdir(self.config[0])

    def data(self, language: str) -> TrainingData:
        return gather(self.nlu, None, self.domain_path(), self.encoding, language)

    def idle(self) -> set[str]:
        if self.compares:
            return {*ModelFlags.model_fields, "folds", "successes", "no_errors", "no_audit"}
        if self.cross_validation:
            return {*ModelFlags.model_fields, "runs", "percentages"}
        return {
            "config",
            "folds",
            "runs",
            "percentages",
            "random_seed",
            "num_threads",
            *PipelineFlags.model_fields,
        }


OPTIONS = NluTestFlags


def run(flags: NluTestFlags) -> None:
    if flags.compares and flags.cross_validation:
        raise UserError("Cross-validation takes one config; leave out --cross-validation to compare several.")
    if not flags.no_plot:
        require_extra("matplotlib", "plot")
    folder = local_only(flags.out, "--out")
    check_writable(str(folder / "results.json"))
    if flags.compares:
        _compare(flags, folder)
        return
    if flags.cross_validation:
        config = flags.pipeline(flags.config[0])
        data = flags.data(language := config.language)
        evaluation = cross_validate(
            config, data, flags.folds, flags.random_seed, num_threads=flags.num_threads
        )
    else:
        interpreter = flags.interpreter()
        data = flags.data(language := interpreter.pipeline[0].language)
        evaluation = evaluate(interpreter, data)
    log_scores(evaluation)
    write_page(evaluation, None if flags.no_audit else audit(data, language), folder)
    write_reports(
        evaluation, folder, successes=flags.successes, errors=not flags.no_errors, plot=not flags.no_plot
    )


def _compare(flags: NluTestFlags, folder: Path) -> None:
    files = [
        file
        for path in map(Path, flags.config)
        for file in (sorted(path.glob("*.y*ml")) if path.is_dir() else [path])
    ]
    if not files:
        raise UserError(f"There is no config in {flags.config[0]}.")
    have_own_names = len({file.stem for file in files}) == len(files)
    configs = {file.stem if have_own_names else str(file): flags.pipeline(file) for file in files}
    data = flags.data(next(iter(configs.values())).language)
    comparison = compare(
        configs, data, flags.runs, flags.percentages, flags.random_seed, num_threads=flags.num_threads
    )
    write_json(folder / "results.json", comparison.scores)
    if not flags.no_plot:
        plots.learning_curves(comparison.sizes, comparison.scores, folder / "nlu_model_comparison_graph.pdf")
