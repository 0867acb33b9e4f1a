"""Single runs of the benchmark, and the files that they need first."""

import shutil
import subprocess
import sys
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from . import corpus, toolkits
from .measure import RunFailed, decoding_speed, training_speed, warm_up_seconds
from .results import Run
from .toolkits import TUNED_ALLOCATOR, VARIANTS, Toolkit
from .workloads import FORCED_LENGTH, REPORTS, WORKLOADS, Workload


class Bench:
    def __init__(
        self,
        folder: Path,
        threads: int,
        installs: Mapping[str, Path],
        tuned_allocator: bool,
        steps: int | None,
    ) -> None:
        self.folder, self._installs, self._steps = folder, installs, steps
        self._environment = {"OMP_NUM_THREADS": str(threads)}
        self._peer_environment = self._environment | (TUNED_ALLOCATOR if tuned_allocator else {})
        self._exports: set[str] = set()
        self.ours = toolkits.onmtlite(folder, self._environment)

    def run(self, name: str, workload: Workload) -> Run:
        return self._train(name, workload) if workload.steps else self._decode(name, workload)

    def matmul_rate(self, dtype: str = "fp32") -> float:
        script = Path(__file__).with_name("matmul_rate.py")
        settings = [f"{name}={value}" for name, value in (self._environment | TUNED_ALLOCATOR).items()]
        return float(subprocess.check_output(["env", *settings, sys.executable, script, dtype]))

    def checkpoint(self, name: str, workload: str = "W1") -> str:
        """The toolkit's model, trained now if the folder lacks it."""
        path = f"{name}-{workload}_step_{self._steps or WORKLOADS[workload].steps}.pt"
        if not (self.folder / path).exists():
            self._train(name, WORKLOADS[workload])
        return path

    def with_shortlist(self, checkpoint: Path, prepared: str) -> str:
        copy = f"shortlisted-{checkpoint.name}"
        shutil.copyfile(checkpoint, self.folder / copy)
        self.ours.run("shortlist", "shortlist", {"model": copy, "data": prepared})
        return copy

    def prepared(self, name: str) -> str:
        prefix = f"prepared-{name}"
        if not (done := self.folder / f"{prefix}.done").exists():
            if name == "joined":
                corpus.write_joined_data(self.folder)
            files = {"train_src": f"{name}.en", "train_tgt": f"{name}.de", "src_vocab": "vocab.txt"}
            options = {"share_vocab": True, "src_seq_length": 200, "tgt_seq_length": 200, "overwrite": True}
            if name == "raw":
                files = {"train_src": "raw.en", "train_tgt": "raw.de", "preset": "tiny"}
            oldest = self._toolkit(
                "earlier" if self._installs.get("earlier") else "onmtlite"
            )  # all read its data
            oldest.run("preprocess", f"preprocess-{name}", files | options | {"save_data": prefix})
            done.touch()
        return prefix

    def _exported(self, workload: str) -> str:
        """In float32. CTranslate2 converts it to the compute type as it loads."""
        if (path := f"exported-{workload}") not in self._exports:
            shutil.rmtree(self.folder / path, ignore_errors=True)
            self.ours.run(
                "export", "export", {"model": self.checkpoint("onmtlite", workload), "output": path}
            )
            self._exports.add(path)
        return path

    @cached_property
    def _shortlisted(self) -> str:
        return self.with_shortlist(self.folder / self.checkpoint("onmtlite"), self.prepared("train"))

    def _toolkit(self, name: str) -> Toolkit:
        if name == "earlier":
            checkout = {"PYTHONPATH": str(self._installs[name].resolve())}
            return toolkits.onmtlite(self.folder, self._environment | checkout)
        if name == "OpenNMT-py":
            return toolkits.opennmt(self.folder, self._peer_environment, self._installs["OpenNMT-py"])
        if name.startswith("Eole"):
            return toolkits.eole(self.folder, self._peer_environment, self._installs["Eole"])
        return toolkits.ctranslate2(self.folder, self._environment) if name == "CTranslate2" else self.ours

    def _train(self, name: str, workload: Workload) -> Run:
        self.prepared(workload.corpus)
        toolkit, label, steps = self._toolkit(name), f"{name}-{workload.name}", self._steps or workload.steps
        options = {"seed": 1, "train_steps": steps, "report_every": steps // REPORTS, "save_model": label}
        config = toolkit.training_config(workload.options | options | VARIANTS[name], workload.corpus)
        log, peak = toolkit.run("train", label, config)
        return Run(training_speed(log), peak, warm_up_seconds(log))

    def _decode(self, name: str, workload: Workload) -> Run:
        if name == "CTranslate2":
            model = self._exported(workload.model)
        elif name == "onmtlite-shortlist":
            model = self._shortlisted
        else:
            model = self.checkpoint("onmtlite" if name.startswith("onmtlite") else name, workload.model)
        label = f"{name}-{workload.name}"
        config = workload.options | VARIANTS[name] | {"model": model, "output": f"{label}.out"}
        log, peak = self._toolkit(name).run("translate", label, config)
        if {len(line.split()) for line in corpus.read_lines(self.folder / f"{label}.out")} != {FORCED_LENGTH}:
            raise RunFailed(
                f"{label} did other work than was asked: not all outputs have {FORCED_LENGTH} tokens."
            )
        return Run(decoding_speed(log), peak)
