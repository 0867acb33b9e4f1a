"""Progress for people and for scripts: a bar on a terminal, OpenNMT's log lines, TensorBoard."""

import logging
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from pydantic import Field
from tqdm import tqdm

from onmtlite.io.storage import local_only
from onmtlite.options import Options
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.statistics import Statistics
from onmtlite.training.validation import Sample

logger = logging.getLogger(__name__)

_CLASSIC_SCORES = "acc: {accuracy:6.2f}; ppl: {ppl:5.2f}; xent: {xent:4.2f}"
_YAML_SCORES = "acc: {accuracy:2.1f}; ppl: {ppl:5.1f}; xent: {xent:2.1f}"


class ReportOptions(Options):
    """Reports."""

    report_every: int = Field(50, gt=0, description="Report training statistics after every so many steps.")
    tensorboard: bool = Field(False, description="Write curves and sample outputs for TensorBoard.")
    tensorboard_log_dir: str = Field(
        "runs/onmt", description="With -tensorboard, each run gets a folder here, named after -save_model."
    )
    log_style: Literal["classic", "yaml"] = Field(
        "classic",
        description="The progress line of OpenNMT-py 1 or 3; with a `data:` block, yaml by default.",
    )

    def idle(self) -> set[str]:
        return set() if self.tensorboard else {"tensorboard_log_dir"}


class Reporter:
    """A context manager around a run."""

    def __init__(
        self, options: ReportOptions, start_step: int, last_step: int, group: ProcessGroup, name: str
    ) -> None:
        self._group, self._name = group, name
        self.options = options
        self.window = Statistics()  # since the last report
        self._recent_cross_entropy: float | None = 0.0  # none once a step has made it stale
        self._since_validation, self._learning_rate, self._speed = Statistics(), 0.0, 0.0
        self._start_step, self._last_step = start_step, last_step
        self._board: Any = None
        self.has_stepped = False

    def __enter__(self) -> None:
        if self.options.tensorboard and self._group.leads:
            from torch.utils.tensorboard import SummaryWriter  # slow to import

            self._board = SummaryWriter(
                local_only(self.options.tensorboard_log_dir, "-tensorboard_log_dir")
                / f"{self._name}_{time.strftime('%b-%d_%H-%M-%S')}"
            )
        self._bar = tqdm(
            total=self._last_step or None,
            initial=self._start_step,
            unit="step",
            disable=None if self._group.leads else True,
        )
        self._started = self._window_started = time.perf_counter()

    def __exit__(self, *_: object) -> None:
        self._bar.close()
        if self._board:
            self._board.close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Time inside this block does not count against tokens per second."""
        started = time.perf_counter()
        yield
        self._window_started += time.perf_counter() - started

    def is_due(self, step: int) -> bool:
        return step % self.options.report_every == 0

    def step(self, step: int, learning_rate: float, is_last: bool) -> bool:
        """Whether it has reported."""
        self._bar.update()
        self.has_stepped, self._learning_rate, self._recent_cross_entropy = True, learning_rate, None
        if not (is_last or self.is_due(step)):
            return False
        self.window = self.window.over(self._group)
        scores, now = self.window.scores(), time.perf_counter()
        extras = self.window.extras()
        seconds = now - self._window_started
        src_speed, tgt_speed = self.window.src_tokens / seconds, self.window.tgt_tokens / seconds
        progress = f"{step:2d}/{self._last_step:5d}" if self._last_step else f"{step:2d}"
        is_classic = self.options.log_style == "classic"
        parts = [
            f"Step {progress}",
            (_CLASSIC_SCORES if is_classic else _YAML_SCORES).format(**scores),
            f"lr: {learning_rate:7.5f}",
            *([] if is_classic else [f"sents: {self.window.sentences:7d}; bsz: {self.window.batch_sizes()}"]),
            f"{src_speed:3.0f}/{tgt_speed:3.0f} tok/s; {now - self._started:6.0f} sec",
            *(f"{name}: {value:.3f}" for name, value in extras.items()),
        ]
        logger.info("; ".join(parts) + ";" * (not is_classic), extra={"shown_in_bar": not self._bar.disable})
        self._bar.set_postfix_str(
            f"acc {scores['accuracy']:.1f}, ppl {scores['ppl']:.2f}, {tgt_speed:.0f} tok/s"
        )
        self._plot("progress", {**scores, **extras, "tgtper": tgt_speed, "lr": learning_rate}, step)
        self._since_validation.merge(self.window)
        self.window, self._window_started, self._speed = Statistics(), now, tgt_speed
        self._recent_cross_entropy = scores["xent"]
        return True

    def recent_cross_entropy(self) -> float:
        """Since the last report, or else that report's. Every rank must ask."""
        if self._recent_cross_entropy is None:
            self._recent_cross_entropy = self.window.over(self._group).scores()["xent"]
        return self._recent_cross_entropy

    def validation(self, step: int, scores: Mapping[str, float], patience: int | None) -> None:
        trained, self._since_validation = self._since_validation, Statistics()
        common = {"lr": self._learning_rate, "tgtper": self._speed}
        if trained.batches and self.options.log_style == "yaml":
            logger.info("Train perplexity: %g", trained.scores()["ppl"])
            logger.info("Train accuracy: %g", trained.scores()["accuracy"])
            logger.info("Sentences processed: %d", trained.sentences)
            logger.info("Average bsz: %s", trained.batch_sizes())
            self._plot("train", trained.scores() | common, step)
        for key, value in scores.items():
            name, _, part = key.partition("/")
            if name != "xent":
                label = ("perplexity" if name == "ppl" else name) + f" on {part}" * bool(part)
                logger.info("Validation %s: %g", label, value)
        self._plot("valid", {**scores, **common} | ({} if patience is None else {"patience": patience}), step)

    def samples(self, step: int, samples: Sequence[Sample]) -> None:
        blocks = (
            f"{sample.place}\nsource:    {sample.source}\n"
            f"reference: {sample.reference}\noutput:    {sample.output}"
            for sample in samples
        )
        # TensorBoard renders Markdown, in which an indented block stays plain text.
        if self._board:
            self._board.add_text("valid/samples", textwrap.indent("\n\n".join(blocks), "    "), step)

    def _plot(self, prefix: str, values: Mapping[str, float], step: int) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{prefix}/{name}", value, step)
