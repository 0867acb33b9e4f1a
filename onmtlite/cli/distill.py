"""`onmtlite distill`."""

from onmtlite.api import distillation
from onmtlite.cli.train import as_a_command
from onmtlite.options import Config
from onmtlite.runtime.devices import tune_process

OPTIONS = distillation.OPTIONS


def run(config: Config) -> None:
    tune_process()
    distillation.run(config, as_a_command)
