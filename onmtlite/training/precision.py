"""Mixed precision."""

from contextlib import AbstractContextManager
from typing import Literal

import torch
from pydantic import Field

from onmtlite.errors import UserError
from onmtlite.options import Options
from onmtlite.runtime.devices import has_fast_bf16

_TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class PrecisionOptions(Options):
    """Devices."""

    model_dtype: Literal["fp32", "bf16", "fp16", "auto"] = Field(
        "fp32",
        description="The type of training's matrix products; auto is bf16 where the hardware has it. "
        "Weights, loss and validation stay fp32.",
    )


class Precision:
    def __init__(self, options: PrecisionOptions, device: torch.device) -> None:
        fastest = torch.bfloat16 if has_fast_bf16(device) else torch.float32
        self._device, self._dtype = device, _TYPES.get(options.model_dtype, fastest)
        if self._dtype == torch.bfloat16 and device.type == "cuda" and not has_fast_bf16(device):
            raise UserError("This GPU has no bf16; use -model_dtype fp16.")
        self.scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)

    def autocast(self) -> AbstractContextManager:
        enabled = self._dtype != torch.float32
        return torch.autocast(self._device.type, self._dtype if enabled else None, enabled)
