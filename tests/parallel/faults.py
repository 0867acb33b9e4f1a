"""A plug-in that makes one rank fail as the environment variable FAULT says: `KIND RANK CALL`."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

from onmtlite.errors import UserError
from onmtlite.registry import objectives
from onmtlite.training.objectives.teacher_forcing import TeacherForcing


def out_of_memory(*_):
    torch.empty(1 << 60, dtype=torch.uint8)


@objectives.register("faulty")
class Faulty(TeacherForcing):
    calls = 0

    def loss(self, batch, step):
        rank = dist.get_rank() if dist.is_initialized() else 0
        kind, faulty_rank, call = os.environ["FAULT"].split()
        self.calls += 1
        if self.calls == 1:
            Path(f"pid{rank}").write_text(str(os.getpid()))
        memory = self.model.encode(batch.src)
        if rank == int(faulty_rank) and kind.startswith("memory") and batch.src.layout.sequences > int(call):
            # In the backward pass, the decoder's gradients have arrived by then and the encoder's have not.
            out_of_memory() if kind == "memory-forward" else memory.states.register_hook(out_of_memory)
        elif (rank, self.calls) == (int(faulty_rank), int(call)):
            Path("struck").write_text(str(time.time()))
            self.strike(kind)
        return self.supervised(batch, memory, batch.tgt_in)[0]

    def strike(self, kind):
        if kind == "refuse":
            raise UserError("the planted refusal")
        if kind == "raise":
            raise ValueError("the planted fault")
        if kind == "hang":
            time.sleep(600)
        if kind.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, kind))
