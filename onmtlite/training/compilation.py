"""`-compile`: torch.compile over the methods that layers offer.

A layer names methods in `compilable`. All layers of a kind share one compiled graph, in which the number of
tokens is a variable, so the work of compiling grows neither with the depth nor with the shapes of batches.
"""

import logging
from collections.abc import Callable
from functools import cache
from types import MethodType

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
    compiled = cache(_compiled_in_training)  # one function for each kind, or callers would compile anew
    for module, name in parts:
        setattr(module, name, MethodType(compiled(getattr(type(module), name)), module))


def _compiled_in_training(plain: Callable[..., object]) -> Callable[..., object]:
    """Validation and sampling stay as they are, as each would need graphs of its own.

    So does a call with an argument whose `compiles` is false.
    """
    compiled = torch.compile(plain, dynamic=True)

    def method(module: nn.Module, *arguments: object) -> object:
        if torch.compiler.is_compiling() or not (module.training and torch.is_grad_enabled()):
            return plain(module, *arguments)
        is_traceable = all(getattr(argument, "compiles", True) for argument in arguments)
        return (compiled if is_traceable else plain)(module, *arguments)

    return method


def _require_compiler(device: torch.device) -> None:
    try:
        torch.compile(lambda x: x + 1)(torch.ones(2, device=device))
    except RuntimeError as error:
        raise UserError(
            f"-compile does not work here, so leave it out. {str(error).splitlines()[0]}"
        ) from None
