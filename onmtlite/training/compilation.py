"""`-compile`: torch.compile over the pieces that layers offer.

A layer names methods in `compilable`. All layers of a kind share one compiled graph, in which the number of
tokens is a variable, so the work of compiling grows neither with the depth nor with the shapes of batches.
"""

import logging

import torch
from pydantic import Field
from torch import nn

from onmtlite.errors import UserError
from onmtlite.options import Options

logger = logging.getLogger(__name__)


class CompileOptions(Options):
    """Devices."""

    compile: bool = Field(
        False, description="Compile the training step with torch.compile, which needs a C++ compiler."
    )


def compile_parts(model: nn.Module) -> None:
    parts = [(module, name) for module in model.modules() for name in getattr(module, "compilable", ())]
    if not parts:
        logger.warning("-compile has no effect: this model has nothing to compile.")
        return
    _require_compiler(next(model.parameters()).device)
    logger.info("The first steps compile the model, which takes up to a few minutes.")
    for module, name in parts:
        setattr(module, name, _CompiledInTraining(module, name))


class _CompiledInTraining:
    """Validation and sampling stay as they are, as each would need graphs of its own."""

    def __init__(self, module: nn.Module, name: str) -> None:
        self._module = module
        self._plain = getattr(module, name)
        self._compiled = torch.compile(self._plain, dynamic=True)

    def __call__(self, *arguments: object) -> object:
        trains = self._module.training and torch.is_grad_enabled() and not torch.compiler.is_compiling()
        return (self._compiled if trains else self._plain)(*arguments)


def _require_compiler(device: torch.device) -> None:
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        raise UserError(
            f"-compile does not work here, so leave it out. {str(error).splitlines()[0]}"
        ) from None
