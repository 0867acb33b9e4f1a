"""Choosing where a run trains: in this process, in spawned workers, or as one of torchrun's."""

import multiprocessing
import os
import signal
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from multiprocessing.connection import Connection
from typing import Literal, Self

import torch
import torch.distributed as dist
from pydantic import Field, NonNegativeInt, model_validator

from onmtlite.errors import Stopped, UserError
from onmtlite.options import Options
from onmtlite.runtime.devices import pick_device
from onmtlite.runtime.processes import spawn
from onmtlite.training.parallel.error_handler import (
    ErrorHandler,
    Worker,
    naming_lost_contact,
    report_to_parent,
)
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.parallel.rendezvous import connect_store, join, open_store, use_interface
from onmtlite.training.signals import StopRequest

# Gets the group, and a call that waits for its other members. It must be picklable.
Work = Callable[[ProcessGroup, Callable[[], None]], None]

_LOOPBACK = "127.0.0.1"


class DeviceOptions(Options):
    """Devices."""

    world_size: int = Field(
        1, gt=0, le=65536, description="Processes on all machines; without -gpu_ranks, on the CPU."
    )
    gpu_ranks: list[NonNegativeInt] = Field(
        [],
        description="This machine's processes, numbered from 0 over all machines; one for each GPU.",
    )
    cpu_ranks: list[NonNegativeInt] = Field([], description="The same for CPU processes on several machines.")
    master_ip: str = Field(
        "localhost", description="With several machines: the address of the one with rank 0."
    )
    master_port: int = Field(
        10000, gt=0, lt=65536, description="And its port. One machine finds a free port."
    )
    gpu_backend: Literal["nccl", "gloo"] = Field("nccl", description="How GPUs exchange gradients.")
    timeout: int = Field(300, gt=0, description="Seconds that a process waits for the others.")

    @property
    def local_ranks(self) -> list[int]:
        return self.gpu_ranks or self.cpu_ranks or list(range(self.world_size))

    @property
    def is_one_machine(self) -> bool:
        return len(self.local_ranks) == self.world_size

    @property
    def starts_rank_0(self) -> bool:
        """Whether this command's process is the one that writes, or its parent."""
        return os.environ["RANK"] == "0" if dist.is_torchelastic_launched() else 0 in self.local_ranks

    def idle(self) -> set[str]:
        if dist.is_torchelastic_launched():
            return {"gpu_ranks", "cpu_ranks", "master_ip", "master_port"}
        idle = {"master_ip", "master_port"} if self.is_one_machine else set()
        return idle | ({"gpu_backend", "timeout"} if self.world_size == 1 else set())

    @model_validator(mode="after")
    def _ranks_fit(self) -> Self:
        ranks = self.local_ranks
        if self.gpu_ranks and self.cpu_ranks:
            raise ValueError("Give either -gpu_ranks or -cpu_ranks")
        if max(ranks) >= self.world_size or len(set(ranks)) < len(ranks):
            raise ValueError(
                f"Ranks number processes, not cards, so each is below -world_size {self.world_size} and "
                "occurs once. Choose cards with CUDA_VISIBLE_DEVICES"
            )
        return self


def launch(options: DeviceOptions, work: Work) -> None:
    if dist.is_torchelastic_launched():
        with naming_lost_contact():
            _work_under_torchrun(options, work)
        return
    if options.gpu_ranks:
        pick_device(len(options.gpu_ranks) - 1, "-gpu_ranks", activate=False)
    if options.world_size == 1:
        work(ProcessGroup(pick_device(0 if options.gpu_ranks else None, "-gpu_ranks")), lambda: None)
    else:
        _run_pool(options, work)


def _work_under_torchrun(options: DeviceOptions, work: Work) -> None:
    store, rank, size = next(dist.rendezvous("env://", timeout=timedelta(seconds=options.timeout)))
    if options.world_size not in (1, size):
        raise UserError(f"-world_size is {options.world_size}, but torchrun started {size}; leave it out.")
    gpu = int(os.environ["LOCAL_RANK"]) if options.gpu_ranks or torch.cuda.device_count() else None
    group = ProcessGroup(pick_device(gpu, "torchrun"), rank, size)
    backend = "gloo" if gpu is None else options.gpu_backend
    work(group, partial(join, store, os.environ["MASTER_ADDR"], group, backend, options.timeout))
    dist.destroy_process_group()


def _run_pool(options: DeviceOptions, work: Work) -> None:
    host, port = (_LOOPBACK, 0) if options.is_one_machine else (options.master_ip, options.master_port)
    store = open_store(host, port) if 0 in options.local_ranks else None
    threads = max(torch.get_num_threads() // len(options.local_ranks), 1)
    workers = {}
    for place, rank in enumerate(options.local_ranks):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        arguments = options, work, place, threads, (host, store.port if store else port), theirs
        workers[rank] = Worker(spawn(_worker, *arguments), ours)
        theirs.close()
    handler = ErrorHandler(workers, options.timeout)
    handler.start()

    def ask_workers_to_stop() -> None:
        for worker in workers.values():
            worker.process.terminate()

    try:
        with StopRequest(ask_workers_to_stop) as stop:
            handler.join()
    finally:
        for worker in workers.values():
            worker.process.kill()
    if isinstance(handler.error, Stopped):
        raise Stopped(stop.signal or handler.error.args[0])
    if handler.error:
        raise handler.error


def _worker(
    options: DeviceOptions, work: Work, place: int, threads: int, address: tuple[str, int], pipe: Connection
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes Ctrl-C on, as SIGTERM
    group = ProcessGroup(torch.device("cpu"), options.local_ranks[place], options.world_size)

    def meet() -> None:
        backend = options.gpu_backend if options.gpu_ranks else "gloo"
        join(connect_store(*address, options.timeout), address[0], group, backend, options.timeout)

    def start() -> None:
        torch.set_num_threads(threads)
        group.device = pick_device(place if options.gpu_ranks else None, "-gpu_ranks")
        if options.is_one_machine:
            use_interface("NCCL", _LOOPBACK)
        work(group, meet)

    report_to_parent(start, lambda: group.meetings, pipe)
