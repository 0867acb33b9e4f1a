"""A CPU that keeps a GPU's rules: no waiting for values, and graphs that replay operators without Python."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# Their results, or the shapes of those, go to the host.
READS = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select", "_unique2"}


class Operators(TorchDispatchMode):
    """Lists the operators that run, and fails at any that would wait for a GPU."""

    def __init__(self, may_upload=False):
        super().__init__()
        self.calls, self.overwritten = [], []
        self._banned = READS if may_upload else READS | {"lift_fresh"}  # as in torch.tensor and from_numpy

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name, options = operator.overloadpacket.__name__, options or {}
        assert name not in self._banned, name
        if name in ("index", "index_put_"):
            assert all(index is None or index.dtype != torch.bool for index in arguments[1])
        named = (
            dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | options
        )
        written = [named.get(each.name) for each in operator._schema.arguments if each.is_write]
        self.overwritten += [(x, x.clone()) for x in tree_leaves(written) if x is not None]
        outputs = operator(*arguments, **options)
        self.calls.append((operator, arguments, options, outputs))
        return outputs


@contextmanager
def without_waiting(may_upload=False):
    with patch.multiple(torch.Tensor, tolist=None, numpy=None), Operators(may_upload) as operators:
        yield operators


class CpuRecorder:
    replays = 0

    def __init__(self, device):
        pass

    def warm_up(self, work):
        return work()

    def capture(self, work):
        with torch.random.fork_rng(devices=[]), without_waiting() as operators:
            results = work()
        with torch.no_grad():
            for x, before in reversed(operators.overwritten):  # a real capture runs nothing
                x.copy_(before)

        @torch.no_grad()
        def replay():
            CpuRecorder.replays += 1
            for operator, arguments, options, outputs in operators.calls:
                fresh = tree_leaves(operator(*arguments, **options))
                for old, new in zip(tree_leaves(outputs), fresh, strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)

        return replay, results


def take_gpu_branches(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr("onmtlite.runtime.kernels.library", lambda: None)


def use_cpu_graphs(monkeypatch):
    take_gpu_branches(monkeypatch)
    monkeypatch.setattr(CpuRecorder, "replays", 0)
    monkeypatch.setattr("onmtlite.runtime.graphs.Recorder", CpuRecorder)
    for module in ("training.spec", "inference.loading"):
        monkeypatch.setattr(f"onmtlite.{module}.has_graphs", lambda _: True)
