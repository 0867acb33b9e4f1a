"""When checkpoints are written, under which names, and which are kept."""

import logging
import shutil
from glob import escape
from itertools import count
from pathlib import Path

from pydantic import Field

from onmtlite.checkpoint.format import Snapshot, write_checkpoint
from onmtlite.data.lexicon import Lexicon
from onmtlite.errors import UserError
from onmtlite.io import storage
from onmtlite.io.checkpoint_names import checkpoint_path, find_checkpoint, saved_steps
from onmtlite.io.container import read_header
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Options

logger = logging.getLogger(__name__)


class SaverOptions(Options):
    """Checkpoints."""

    save_model: str = Field(
        "model", min_length=1, description="Checkpoints are named PREFIX_step_N.pt. It may be a URL."
    )
    save_checkpoint_steps: int = Field(
        5000, ge=0, description="Save after every so many steps, and always at the end; 0 is only at the end."
    )
    keep_checkpoint: int = Field(
        -1, ge=-1, description="Keep this run's newest N and its best; -1 keeps all and 0 saves nothing."
    )

    def path(self, step: int) -> str:
        return checkpoint_path(self.save_model, step)

    def steps_on_disk(self) -> list[int]:
        return saved_steps(self.save_model)

    def result(self) -> str:
        """After a run: its newest checkpoint, or with -end_on_best its best. Empty if it saved none."""
        if not (steps := self.steps_on_disk() if self.keep_checkpoint else []):
            return ""
        ends_on_best = read_header(self.path(steps[-1]))["training"]["options"].get("end_on_best")
        return find_checkpoint(self.save_model) if ends_on_best else self.path(steps[-1])


class Saver:
    def __init__(self, options: SaverOptions, spec: ModelSpec, lexicon: Lexicon) -> None:
        self._options = options
        self._spec = spec
        self._lexicon = lexicon
        self._in_the_way: list[str] = []
        self.path = options.path
        self.saves = options.keep_checkpoint != 0

    def prepare(self, start_step: int, source: str | None) -> None:
        """Find out now what could go wrong, and not after hours of training."""
        if not self.saves:
            logger.warning("-keep_checkpoint 0: this run saves nothing.")
            return
        try:
            storage.check_writable(self.path(0))
        except UserError as error:
            raise UserError(f"-save_model: {error}") from None
        prefix = Path(self.path(0).removesuffix("0.pt"))
        for half_written in prefix.parent.glob(f".{escape(prefix.name)}*.pt.*.tmp"):
            shutil.rmtree(half_written, ignore_errors=True)
        self._in_the_way = [self.path(step) for step in self._options.steps_on_disk() if step > start_step]
        if source and any(storage.is_same_file(path, source) for path in self._in_the_way):
            raise UserError(
                f"Counting from step {start_step} could replace {source}; give another -save_model."
            )
        if self._in_the_way:
            logger.warning(
                "%s is from an earlier run; such files are moved aside at the first save.",
                self._in_the_way[0],
            )

    def is_due(self, step: int) -> bool:
        interval = self._options.save_checkpoint_steps
        return interval > 0 and step % interval == 0

    def rotation(self, steps: list[int], best: int | None) -> tuple[list[int], list[int]]:
        """The steps to keep, and those to delete."""
        keep = self._options.keep_checkpoint
        outdated = [step for step in steps[:-keep] if step != best] if keep > 0 else []
        return [step for step in steps if step not in outdated], outdated

    def save(self, snapshot: Snapshot, outdated: list[int]) -> None:
        self._move_earlier_run_aside()
        logger.info("Saving checkpoint %s", self.path(snapshot.step))
        write_checkpoint(self.path(snapshot.step), self._spec, self._lexicon, snapshot)
        for step in outdated:
            storage.remove(self.path(step))

    def _move_earlier_run_aside(self) -> None:
        """Left in place, its files would be replaced, or be taken for this run's newest."""
        paths, self._in_the_way = list(filter(storage.is_file, self._in_the_way)), []
        if paths:
            folders = (f"{self._options.save_model}.earlier{number}" for number in count(1))
            folder = next(folder for folder in folders if folder not in storage.paths_starting(folder))
            for path in paths:
                storage.move_into(folder, path)
            logger.warning("Moved %d checkpoints of an earlier run to %s.", len(paths), folder)
