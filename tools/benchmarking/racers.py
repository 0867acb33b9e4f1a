"""Training each side of the race, and then scoring what it saved: beam 5 on CTranslate2, in float32."""

import shutil
from pathlib import Path

from . import corpus, toolkits
from .curves import Point
from .measure import checkpoint_minutes, run_logged
from .peers import python_with
from .toolkits import TUNED_ALLOCATOR, Config

PEER_RECIPE = Path(__file__).with_name("opennmt_tiny.yaml")
PEER_PIECES = 4000
_SEARCH = {"beam_size": 5, "batch_size": 32, "min_length": 1, "max_length": 100, "compute_type": "float32"}


def stretched(recipe: Config, steps: int) -> Config:
    """The recipe for a run of another length, with its decay over the same share of the run."""
    scale = steps / recipe["train_steps"]
    names = [name for name in ("train_steps", "start_decay_steps", "decay_steps") if name in recipe]
    return recipe | {name: max(1, round(recipe[name] * scale)) for name in names}


class Race:
    def __init__(self, raw: Path, folder: Path, threads: int, peer_venv: Path) -> None:
        self._raw, self._folder, self._peer_venv = raw.resolve(), folder, peer_venv
        self._environment = {"OMP_NUM_THREADS": str(threads)}
        self._ours = toolkits.onmtlite(folder, self._environment)

    def train_onmtlite(self, minutes: float, seed: int) -> list[Point]:
        files = {"train_src": str(self._raw / "train.en"), "train_tgt": str(self._raw / "train.de")}
        common = {"preset": "tiny"}
        self._ours.run("preprocess", "preprocess", common | files | {"save_data": "tiny", "overwrite": True})
        name = f"onmtlite-{minutes:g}min"
        options = {"data": "tiny", "save_model": name, "train_minutes": minutes, "seed": seed}
        log, _ = self._ours.run("train", name, common | options)
        checkpoint, taken = list(checkpoint_minutes(log).items())[-1]
        return [Point("onmtlite", name, checkpoint, taken)]

    def train_peer(self, recipe: Config, checkpoints: int, seed: int) -> list[Point]:
        corpus.write_encoded_data(self._raw, self._folder, PEER_PIECES)
        peer = toolkits.opennmt(self._folder, self._environment | TUNED_ALLOCATOR, self._peer_venv)
        name, every = f"OpenNMT-py-{recipe['train_steps']}steps", -(-recipe["train_steps"] // checkpoints)
        options = recipe | {"save_model": name, "save_checkpoint_steps": every, "seed": seed}
        log, _ = peer.run("train", name, peer.training_config(options, "train"))
        return [Point("OpenNMT-py", name, path, taken) for path, taken in checkpoint_minutes(log).items()]

    def score(self, point: Point, split: str) -> float:
        name = f"{Path(point.checkpoint).stem}-{split}"
        output, options = self._folder / f"{name}.out", _SEARCH | {"output": f"{name}.out"}
        if point.toolkit == "onmtlite":
            options |= {"model": point.checkpoint, "src": str(self._raw / f"{split}.en")}
            # avg is the length penalty that CTranslate2 gives the peer by default
            self._ours.run("translate", name, options | {"engine": "ctranslate2", "length_penalty": "avg"})
            outputs = corpus.read_lines(output)
        else:
            options |= {"model": self._convert(point.checkpoint), "src": f"{split}.en"}
            toolkits.ctranslate2(self._folder, self._environment).run("translate", name, options)
            outputs = corpus.read_detokenised(output, self._folder)
        return corpus.bleu(outputs, self._raw / f"{split}.de")

    def _convert(self, checkpoint: str) -> str:
        shutil.rmtree(self._folder / "converted", ignore_errors=True)
        converter = [python_with("onmt", self._peer_venv), "-m", "ctranslate2.converters.opennmt_py"]
        flags = ["--model_path", checkpoint, "--output_dir", "converted", "--unsafe_deserialization"]
        run_logged([*converter, *flags], self._folder / "convert.log", self._environment)
        return "converted"
