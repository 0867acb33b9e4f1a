"""When checkpoints are written, under which names, and which are kept."""

import logging
from glob import escape, glob
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from pydantic import Field

from onmtlite.checkpoint.format import Snapshot, write_checkpoint
from onmtlite.data.lexicon import Lexicon
from onmtlite.errors import UserError
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Options

logger = logging.getLogger(__name__)


class SaverOptions(Options):
    """Checkpoints."""

    save_model: str = Field("model", min_length=1, description="Checkpoints are named PREFIX_step_N.pt.")
    save_checkpoint_steps: int = Field(
        5000, ge=0, description="Save after every so many steps, and always at the end; 0 is only at the end."
    )
    keep_checkpoint: int = Field(
        -1, ge=-1, description="Keep this run's newest N and its best; -1 keeps all and 0 saves nothing."
    )


class Origin(NamedTuple):
    """The checkpoint that a run starts from, and the step that it counts on from."""

    path: str
    step: int


class Saver:
    def __init__(
        self, options: SaverOptions, spec: ModelSpec, lexicon: Lexicon, origin: Origin | None
    ) -> None:
        self._options = options
        self._spec = spec
        self._lexicon = lexicon
        self._saved: list[str] = []
        self.best: str | None = None
        if options.keep_checkpoint:
            self._check_destination(origin)
        else:
            logger.warning("-keep_checkpoint 0: this run saves nothing.")

    def is_due(self, step: int) -> bool:
        interval = self._options.save_checkpoint_steps
        return interval > 0 and step % interval == 0

    def save(self, snapshot: Snapshot, is_best: bool) -> None:
        keep = self._options.keep_checkpoint
        if not keep:
            return
        path = self._path(snapshot.step)
        logger.info("Saving checkpoint %s", path)
        write_checkpoint(path, self._spec, self._lexicon, snapshot)
        self._saved.append(path)
        if is_best:
            self.best = path
        for old in self._saved[:-keep] if keep > 0 else []:
            if old != self.best:
                Path(old).unlink(missing_ok=True)
                self._saved.remove(old)

    def _path(self, step: int | str) -> str:
        return f"{self._options.save_model}_step_{step}.pt"

    def _check_destination(self, origin: Origin | None) -> None:
        """Find out now, and not after hours of training."""
        folder = Path(self._path(0)).parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            raise UserError(f"-save_model: cannot write in {folder}: {error.strerror}.") from None
        start_step = origin.step if origin else 0
        in_the_way = [
            path
            for path in sorted(glob(f"{escape(self._options.save_model)}_step_*.pt"))
            if (step := path.removesuffix(".pt").rpartition("_")[2]).isdecimal() and int(step) > start_step
        ]
        if origin and any(Path(path).samefile(origin.path) for path in in_the_way):
            raise UserError(
                f"Counting from step {start_step} could replace {origin.path}; give another -save_model."
            )
        if in_the_way:
            logger.warning(
                "%s is from an earlier run; this one replaces files of the same step.", in_the_way[0]
            )
