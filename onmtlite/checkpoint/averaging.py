"""The mean of several checkpoints' weights."""

from collections.abc import Sequence

from onmtlite.checkpoint.format import Checkpoint, Snapshot, require_one_lexicon, write_checkpoint
from onmtlite.errors import UserError
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config


def average_checkpoints(paths: Sequence[str], output: str) -> None:
    """Options come from the first. The result has no optimiser, and the highest of the steps."""
    checkpoints = [Checkpoint.open(path) for path in paths]
    require_one_lexicon(checkpoints)
    first = checkpoints[0]
    spec = ModelSpec.read(Config(first.model_options))
    weights = first.tensors("model.")
    sums = {name: weight.double() for name, weight in weights.items()}
    for other in checkpoints[1:]:
        for name, value in spec.values(fixed_only=True).items():
            if other.model_options.get(name, value) != value:
                raise UserError(
                    f"{first.path} has {name} {value}, but {other.path} has {other.model_options[name]}."
                )
        tensors = other.tensors("model.")
        if tensors.keys() != sums.keys():
            raise UserError(f"{first.path} and {other.path} differ at {min(tensors.keys() ^ sums.keys())}.")
        for name, weight in tensors.items():
            sums[name] += weight
    means = {name: (total / len(paths)).to(weights[name].dtype) for name, total in sums.items()}
    step, is_imported = max(each.step for each in checkpoints), any(each.is_imported for each in checkpoints)
    write_checkpoint(
        output,
        spec,
        first.lexicon,
        Snapshot(step, means, is_imported=is_imported, pretrained=first.pretrained),
    )
