"""`onmtlite train`."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from onmtlite.api import training
from onmtlite.cli.logs import LogOptions, Logs
from onmtlite.options import Config
from onmtlite.runtime.devices import tune_process
from onmtlite.training.parallel.process_group import ProcessGroup

OPTIONS = training.OPTIONS
resolve = training.resolve  # for -save_config


def run(config: Config) -> None:
    training.run(config, as_a_command)


@contextmanager
def as_a_command(config: Config, group: ProcessGroup, is_spawned: bool) -> Iterator[None]:
    """The process is ours to tune, and a spawned one starts without the log."""
    with ExitStack() as stack:
        if is_spawned:
            stack.enter_context(Logs()).configure(config.read(LogOptions))
        if not group.leads:
            logging.getLogger("onmtlite").setLevel(logging.ERROR)  # rank 0 says the rest
        tune_process()
        yield
