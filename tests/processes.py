"""The project's scripts as real processes, forked from a server that has already imported torch.

Importing it takes a new interpreter several seconds, which is most of such a test.
"""

import multiprocessing
import os
import runpy
import shlex
import sys
from multiprocessing import forkserver
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from onmtlite.training.parallel import launch

ROOT = Path(__file__).parent.parent
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["onmtlite.cli.train", "onmtlite.cli.translate", "torch._dynamo"])


class Script:
    """Starts a line such as `train.py -data d`. Its training workers are forked from the server too."""

    def __init__(self, line, **environment):
        self._folder = TemporaryDirectory()
        forkserver.ensure_running()
        known = vars(forkserver._forkserver)
        server = {name: known[name] for name in known if name.endswith(("_address", "_authkey"))}
        self._process = _forked(os.environ | environment, self._folder.name, _run, shlex.split(line), server)
        self.terminate, self.kill = self._process.terminate, self._process.kill

    def finish(self, status=0):
        """Wait for it to end with this status, and return its log. What it printed is then in `stdout`."""
        self._process.join(120)
        self.kill()
        with self._folder as folder:
            self.stdout, log = (Path(folder, name).read_text() for name in "12")
        assert self._process.exitcode == status, log
        return log


def _forked(environment, folder, target, *arguments):
    process = _FORKS.Process(target=_begin, args=(environment, folder, target, arguments))
    process.start()
    return process


def _begin(environment, folder, target, arguments):
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    for stream in (1, 2):
        os.dup2(os.open(f"{folder}/{stream}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    launch.spawn = lambda target, *arguments: _forked(dict(os.environ), folder, target, *arguments)
    target(*arguments)


def _run(words, server):
    vars(forkserver._forkserver).update(server, ensure_running=lambda: None)  # or it would start its own
    sys.argv = [str(ROOT / words[0]), *words[1:]]
    sys.path.insert(0, os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
