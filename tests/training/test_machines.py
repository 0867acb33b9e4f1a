"""Hardware, systems and libraries that this machine is not, played by stand-ins."""

import runpy
import signal
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from threadpoolctl import ThreadpoolController

from onmtlite.errors import UserError
from onmtlite.runtime import devices
from onmtlite.runtime.memory import retry_in_halves
from onmtlite.training.parallel import error_handler, launch, rendezvous
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.step import PrecisionOptions, choose_dtype
from tests.helpers import CPU, run


@pytest.mark.parametrize(
    ("abilities", "dtype", "warning"),
    [
        ({}, torch.float32, "no fp16 arithmetic, so training uses fp32"),
        ({"avx512_bf16": True}, torch.bfloat16, "no fp16 arithmetic, so training uses bf16"),
        ({"avx512_fp16": True}, torch.float16, ""),
    ],
)
def test_a_cpu_without_fp16_uses_its_fastest_type_and_says_so(monkeypatch, caplog, abilities, dtype, warning):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: abilities)
    assert choose_dtype(PrecisionOptions(model_dtype="fp16"), CPU) == dtype
    assert warning in caplog.text if warning else not caplog.text


def test_training_needs_none_of_the_signals_that_windows_lacks(toy, monkeypatch):
    for name in ("SIGKILL", "SIGSTOP", "SIGHUP", "SIGPIPE"):
        monkeypatch.delattr(signal, name)
    for module in (error_handler, launch):
        runpy.run_path(module.__file__)
    assert "Saving" in run(f"train -data {toy}/data -layers 1 -rnn_size 8 -word_vec_size 8 -train_steps 1")


def test_a_blas_that_shares_openmp_with_torch_is_not_limited(monkeypatch):
    libraries = [
        SimpleNamespace(internal_api="openblas", threading_layer=own) for own in ("openmp", "pthreads")
    ]
    monkeypatch.setattr(
        devices, "ThreadpoolController", lambda: ThreadpoolController._from_controllers(libraries)
    )
    assert devices._numpy_blas.__wrapped__().lib_controllers == libraries[1:]


@pytest.mark.parametrize(("rank", "interface"), [(0, "eth0"), (1, "eth1")])
def test_gloo_uses_the_interface_that_reaches_the_other_machines(monkeypatch, rank, interface):
    """The master knows its own name as 127.0.1.1, as Debian and Ubuntu have it."""
    routes = [{"master": "127.0.0.1", "192.0.2.2": "192.0.2.1"}, {"master": "192.0.2.2"}][rank]
    addresses = {"lo": "127.0.0.1", "eth0": "192.0.2.1", "eth1": "192.0.2.2"}
    cards = {name: [SimpleNamespace(address=address)] for name, address in addresses.items()}
    monkeypatch.setattr(rendezvous, "_source_address", routes.get)
    monkeypatch.setattr(rendezvous.psutil, "net_if_addrs", lambda: cards)
    monkeypatch.setattr(rendezvous, "os", SimpleNamespace(environ=(environment := {})))
    (store := dist.HashStore()).set("address/1", "192.0.2.2")
    rendezvous.use_interface(
        "GLOO", rendezvous.reachable_address(store, "master", ProcessGroup(CPU, rank, 2))
    )
    assert environment == {"GLOO_SOCKET_IFNAME": interface}


@pytest.mark.parametrize("under_torchrun", [False, True])
def test_a_gpu_that_torch_cannot_use_names_the_wheel_to_install(monkeypatch, under_torchrun):
    def too_old(_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", too_old)
    monkeypatch.setattr(dist, "is_torchelastic_launched", lambda: under_torchrun)
    monkeypatch.setattr(dist, "rendezvous", lambda *_, **__: iter([(None, 0, 1)]))
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(UserError, match=r"driver on your system is too old.*cu126"):
        launch.launch(launch.DeviceOptions(gpu_ranks=[] if under_torchrun else [0]), None)


def test_a_batch_is_split_when_cublas_finds_no_memory():
    done = []

    def work(items):
        if len(items) > 2:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`")
        done.append(items)

    assert retry_in_halves(work, [1, 2, 3, 4]) == []
    assert done == [[1, 2], [3, 4]]
