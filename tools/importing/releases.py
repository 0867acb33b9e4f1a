"""One OpenNMT-py release, and the command lines that take a case from text to translations in it."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarking.peers import python_with

from .cases import Case

PEER_NAMES = {"1.2.0": "onmt-1.2.0", "2.3.0": "onmt-2.3.0", "3.5.1": "onmt"}
SEPARATOR = "\uffe8"
MAX_LENGTH = 30
_DRIVER = Path(__file__).with_name("driver.py")


@dataclass(frozen=True)
class Size:
    width: int
    vocabulary: int
    steps: int
    param_init: float = 0.1  # of RNNs


@dataclass(frozen=True)
class Outputs:
    greedy: list[str]
    beam: list[str]
    gold: list[float]


class Release:
    """Works in a folder that `write_corpus` filled. Paths are relative, as checkpoints store them."""

    def __init__(self, version: str, venvs: Path) -> None:
        self.version = version
        self.major = int(version[0])
        self.python = python_with(PEER_NAMES[version], venvs / f"opennmt-{version}")

    def flags(self) -> dict[str, Any]:
        done = subprocess.run([self.python, _DRIVER, "flags"], check=True, stdout=subprocess.PIPE)
        flags: dict[str, Any] = json.loads(done.stdout)
        return flags

    def shrink(self, sources_and_copies: list[Path]) -> None:
        subprocess.run([self.python, _DRIVER, "shrink", *sources_and_copies], check=True)

    def checkpoint(self, case: Case, size: Size) -> str:
        return f"{self._name(case)}_step_{size.steps}.pt"

    def train_and_translate(self, cases: list[Case], size: Size, folder: Path) -> None:
        """Does only what the folder still lacks."""
        commands = []
        for case in cases:
            if not (folder / self.checkpoint(case, size)).exists():
                commands += self._training(case, size)
            beam = folder / f"{self._name(case)}.beam"
            if not beam.exists() or not beam.stat().st_size:
                (folder / f"{self._name(case)}.log").unlink(missing_ok=True)
                commands += self._translating(case, size)
        if not commands:
            return
        log = folder / f"{self.version}.log"
        with log.open("w") as output:
            done = subprocess.run(
                [self.python, _DRIVER, "run"],
                input=json.dumps([command.split() for command in commands]).encode(),
                cwd=folder,
                env={**os.environ, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"},
                stdout=output,
                stderr=output,
            )
        if done.returncode:
            raise SystemExit(f"OpenNMT-py {self.version} failed; see {log}")

    def outputs(self, case: Case, folder: Path) -> Outputs:
        greedy, beam, log = (folder / f"{self._name(case)}.{kind}" for kind in ("greedy", "beam", "log"))
        return Outputs(
            greedy.read_text("utf-8").splitlines(), beam.read_text("utf-8").splitlines(), gold_scores(log)
        )

    def _name(self, case: Case) -> str:
        return f"{self.version}-{case.name}"

    def _training(self, case: Case, size: Size) -> list[str]:
        name = self._name(case)
        shared = "-share_vocab" if "-share_embeddings" in case.flags else ""
        vocabulary = f"-src_vocab_size {size.vocabulary} -tgt_vocab_size {size.vocabulary}"
        width = "-hidden_size" if self.major == 3 else "-rnn_size"
        train = (
            f"train -save_model {name} -seed 1 -train_steps {size.steps} -batch_size 24 -optim adam "
            f"-learning_rate 0.01 -dropout 0.1 {width} {size.width} -word_vec_size {size.width} "
            f"-param_init {size.param_init} " + case.flags.format(width=size.width, double=2 * size.width)
        )
        if self.major == 1:
            source = "train.feats" if case.has_features else "train.src"
            copying = "-dynamic_dict" if "-copy_attn" in case.flags else ""
            return [
                f"preprocess -train_src {source} -train_tgt train.tgt -save_data {name} -overwrite "
                f"{vocabulary} {shared} {copying}",
                f"{train} -data {name} -pool_factor 20",
            ]
        data = f"{self._corpus(case)} -src_vocab ./{name}.src {shared or f'-tgt_vocab ./{name}.tgt'}"
        workers = "-num_workers 0" if self.major == 3 else ""
        return [
            f"build_vocab {data} -save_data ./{name} -n_sample -1 -overwrite",
            f"{train} {data} {vocabulary} -bucket_size 1024 {workers}",
        ]

    def _corpus(self, case: Case) -> str:
        corpus: dict[str, Any] = {"path_src": "train.src", "path_tgt": "train.tgt"}
        flags = ""
        if case.has_features and self.major == 2:
            corpus |= {"src_feats": {"length": "train.length"}, "transforms": ["filterfeats", "inferfeats"]}
            flags = f'-src_feats_vocab {{"length":"./{self._name(case)}.length"}}'
        elif case.has_features:
            corpus |= {"path_src": "train.feats", "transforms": ["inferfeats"]}
            flags = "-n_src_feats 1"
        return f"-data {json.dumps({'corpus': corpus}, separators=(',', ':'))} {flags}"

    def _translating(self, case: Case, size: Size) -> list[str]:
        name = self._name(case)
        source = "-src test.src"
        if case.has_features:
            source = {
                1: "-src test.feats",
                2: '-src test.src -src_feats {"length":"test.length"}',
                3: "-src test.feats -n_src_feats 1 -transforms inferfeats",
            }[self.major]
        translate = (
            f"translate -model {self.checkpoint(case, size)} {source} -max_length {MAX_LENGTH} "
            f"-batch_size {1 if case.depends_on_batch else 30} -length_penalty none -alpha 0 "
            + ("-max_length_ratio 0" if self.major == 3 else "")
        )
        return [
            f"{translate} -beam_size 1 -output {name}.greedy -tgt {case.references} -verbose "
            f"-log_file {name}.log",
            f"{translate} -beam_size 5 -output {name}.beam",
        ]


def gold_scores(log: Path) -> list[float]:
    """From what -verbose logs, there and here."""
    return [
        float(score) for score in re.findall(r"GOLD SCORE: ([^\s,]+)$", log.read_text("utf-8"), re.MULTILINE)
    ]


def write_corpus(folder: Path, split: str, sources: list[str], targets: list[str]) -> None:
    """The source is written plain, with each word's length as a feature, and as those lengths alone."""
    words = [source.split() for source in sources]
    files = {
        "src": [" ".join(line) for line in words],  # 3.5.1 reads two spaces as an empty token
        "tgt": [" ".join(target.split()) for target in targets],
        "feats": [" ".join(f"{word}{SEPARATOR}L{len(word)}" for word in line) for line in words],
        "length": [" ".join(f"L{len(word)}" for word in line) for line in words],
        # OpenNMT-py scores a reference word that can only be copied as <unk>, and onmtlite as the copy.
        "uncopied": [
            " ".join("UNSEEN" if word in line and word.isalnum() else word for word in target.split())
            for line, target in zip(words, targets, strict=True)
        ],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for suffix, lines in files.items():
        (folder / f"{split}.{suffix}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
