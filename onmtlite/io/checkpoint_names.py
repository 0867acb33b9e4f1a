"""How a run's checkpoints are named, and which of them a prefix stands for."""

import logging
from contextlib import suppress

from onmtlite.errors import UserError
from onmtlite.io import container, storage
from onmtlite.io.container import Header
from onmtlite.io.hub import is_pretrained

logger = logging.getLogger(__name__)

BEST = ":best"


def checkpoint_path(prefix: str, step: int) -> str:
    return f"{prefix}_step_{step}.pt"


def saved_steps(prefix: str) -> list[int]:
    """The steps of the checkpoints that have this -save_model prefix, oldest first."""
    paths = storage.paths_starting(f"{prefix}_step_")
    names = (path.removesuffix(".pt").rpartition("_")[2] for path in paths)
    steps = {int(name) for name in names if name.isdecimal()}
    return sorted(step for step in steps if storage.is_file(checkpoint_path(prefix, step)))


def find_checkpoint(name: str) -> str:
    """The path of the checkpoint that a user means. Any name that is not a run's prefix comes back as it is.

    `PREFIX:best` is the run's best checkpoint by validation. `PREFIX` is its newest, or its best if the run
    had -end_on_best.
    """
    if not name or is_pretrained(name) or storage.is_file(name):
        return name
    prefix = name.removesuffix(BEST)
    if not (steps := saved_steps(prefix)):
        if prefix != name:
            raise UserError(f"{name} needs a -save_model prefix, but there is no {prefix}_step_N.pt.")
        return name
    newest = checkpoint_path(prefix, steps[-1])
    training = _training_record(newest)
    scores = training.get("best_saved") or {}
    best = checkpoint_path(prefix, scores["step"]) if scores.get("step") in steps else None
    if prefix != name and not best:
        cause = f"{checkpoint_path(prefix, scores['step'])} is gone" if scores else "it records no validation"
        raise UserError(f"The run {prefix} has no best checkpoint: {cause}. Its newest is {newest}.")
    if not best or best == newest:
        return newest
    if prefix != name or training.get("options", {}).get("end_on_best"):
        logger.info("Using %s, the best checkpoint of %s.", best, prefix)
        return best
    logger.warning(
        f"Using the newest checkpoint, {newest}. The best in validation is {best}, with perplexity "
        f"{scores['ppl']:g}; to use it, give {prefix}{BEST}."
    )
    return newest


def _training_record(path: str) -> Header:
    """Empty for a damaged or foreign file, which whoever opens it will report."""
    with suppress(UserError):
        return container.read_header(path).get("training") or {}
    return {}
