"""How the processes of a run find each other, and say whom they are waiting for."""

import logging
import secrets
import socket
import time
from datetime import timedelta
from ipaddress import ip_address

import torch.distributed as dist

from onmtlite.errors import UserError
from onmtlite.training.parallel.process_group import ProcessGroup

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_REMIND_SECONDS = 15
_LONGEST_SAVE = timedelta(hours=1)


def open_store(host: str, port: int) -> dist.TCPStore:
    """Listen on this address only, where torch by itself would listen on all. Port 0 is any free one."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port} ({error.strerror}). -master_ip must be an address of the "
            "machine with rank 0, and -master_port a port that no other run uses."
        ) from None
    address, port = listener.getsockname()[:2]
    if address != host and ip_address(address).is_loopback:
        logger.warning("-master_ip %s is %s here, which other machines cannot reach.", host, address)
    return dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def connect_store(host: str, port: int, timeout: int) -> dist.TCPStore:
    wait = _Wait(timeout)
    while True:
        try:
            socket.create_connection((host, port), timeout=1).close()  # torch's own retries fill the log
            return dist.TCPStore(host, port, timeout=timedelta(seconds=timeout))
        except OSError:
            wait.longer(f"rank 0 at {host}:{port}")


def join(store: dist.Store, team: ProcessGroup, backend: str, timeout: int) -> None:
    """Wait for every rank, then set up the process groups."""
    limit = timedelta(seconds=timeout)
    attempt = dist.PrefixStore(_roll_call(store, team, _Wait(timeout)), store)
    dist.init_process_group(backend, store=attempt, rank=team.rank, world_size=team.size, timeout=limit)
    team.host_group = dist.new_group(backend="gloo", timeout=limit)
    team.statistics_group = dist.new_group(backend="gloo", timeout=limit)
    team.patient_group = dist.new_group(backend="gloo", timeout=max(limit, _LONGEST_SAVE))


def _roll_call(store: dist.Store, team: ProcessGroup, wait: "_Wait") -> str:
    """A name for this attempt, once all have answered to it. A restarted run's store holds old keys."""
    name = secrets.token_hex(8)
    if not team.leads:
        store.set(f"asks/{team.rank}", name)
        while not store.check([f"told/{name}"]):
            wait.longer("rank 0")
        name = store.get(f"told/{name}").decode()
    store.set(f"{name}/here/{team.rank}", "")
    while missing := [rank for rank in range(team.size) if not store.check([f"{name}/here/{rank}"])]:
        for rank in missing if team.leads else ():
            if store.check([f"asks/{rank}"]):
                store.set(f"told/{store.get(f'asks/{rank}').decode()}", name)
        wait.longer(f"rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing))} of {team.size}")
    return name


class _Wait:
    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._started = time.monotonic()
        self._remind_at = 1.0

    def longer(self, awaited: str) -> None:
        waited = time.monotonic() - self._started
        if waited > self._timeout:
            raise UserError(
                f"Gave up waiting for {awaited} after -timeout {self._timeout} seconds. Each rank below "
                "-world_size is one process, which this machine or another must start."
            )
        if waited > self._remind_at:
            logger.warning("Waiting for %s.", awaited)
            self._remind_at += _REMIND_SECONDS
        time.sleep(_POLL_SECONDS)
