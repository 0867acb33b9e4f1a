"""How the processes of a run find each other, and say whom they are waiting for."""

import logging
import os
import secrets
import socket
import time
from datetime import timedelta
from ipaddress import ip_address

import psutil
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


def join(store: dist.Store, master: str, group: ProcessGroup, backend: str, timeout: int) -> None:
    """Wait for every rank, then set up the process groups."""
    limit = timedelta(seconds=timeout)
    attempt = dist.PrefixStore(_roll_call(store, group, _Wait(timeout)), store)
    use_interface("GLOO", reachable_address(attempt, master, group))
    dist.init_process_group(backend, store=attempt, rank=group.rank, world_size=group.size, timeout=limit)
    group.host_group = dist.new_group(backend="gloo", timeout=limit)
    group.statistics_group = dist.new_group(backend="gloo", timeout=limit)
    group.patient_group = dist.new_group(backend="gloo", timeout=max(limit, _LONGEST_SAVE))


def reachable_address(store: dist.Store, master: str, group: ProcessGroup) -> str:
    """The address of this machine at which the other ranks can reach it.

    Gloo by itself would take that of the host's name, which Debian and Ubuntu set to 127.0.1.1. For the same
    reason the master may reach itself by loopback, and then it takes its route to another machine.
    """
    own = _source_address(master)
    store.set(f"address/{group.rank}", own)
    if not ip_address(own).is_loopback:
        return own
    addresses = (store.get(f"address/{rank}").decode() for rank in range(group.size))
    remote = next((address for address in addresses if not ip_address(address).is_loopback), None)
    return _source_address(remote) if remote else own


def use_interface(backend: str, address: str) -> None:
    """The network interface that has this address, unless the user has named one."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(own.address == address for own in addresses):
            os.environ.setdefault(f"{backend}_SOCKET_IFNAME", name)


def _source_address(host: str) -> str:
    """The one that the routing table picks for that host. Connecting a datagram socket sends nothing."""
    family, kind, _, _, address = min(socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM))  # IPv4 first
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return probe.getsockname()[0]


def _roll_call(store: dist.Store, group: ProcessGroup, wait: "_Wait") -> str:
    """A name for this attempt, once all have answered to it. A restarted run's store holds old keys."""
    name = secrets.token_hex(8)
    if not group.leads:
        store.set(f"asks/{group.rank}", name)
        while not store.check([f"told/{name}"]):
            wait.longer("rank 0")
        name = store.get(f"told/{name}").decode()
    store.set(f"{name}/here/{group.rank}", "")
    while missing := [rank for rank in range(group.size) if not store.check([f"{name}/here/{rank}"])]:
        for rank in missing if group.leads else ():
            if store.check([f"asks/{rank}"]):
                store.set(f"told/{store.get(f'asks/{rank}').decode()}", name)
        wait.longer(f"rank{'s' * (len(missing) > 1)} {', '.join(map(str, missing))} of {group.size}")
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
