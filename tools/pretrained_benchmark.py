"""onmtlite beside transformers on a pretrained model, in turn on the same CPU.

  parity    the share of lines on which both give the same output, with greedy and beam search
  decode    tokens a second of the native engine, of CTranslate2 in int8, and of `generate`
  finetune  target tokens a second, beside Seq2SeqTrainer on the same batches of typical lengths
  memory    peak memory of the same two on an epoch's longest batch, which decides whether a run fits
  quality   test scores after so many minutes of fine-tuning
  blend     scores in the domain and on general text, of blends of a fine-tuned checkpoint with its base

The data folder holds train, valid and test files, as train.en or train.src.gz. Configs, logs, outputs and
results.json go to the work folder.
"""

import argparse
import json
import random
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import fmean

import yaml
from benchmarking import toolkits
from benchmarking.corpus import read_lines
from benchmarking.measure import ONMTLITE, RunFailed, decoding_speed, training_speed, warm_up_seconds
from benchmarking.results import Measured, Results, Run
from benchmarking.toolkits import TUNED_ALLOCATOR, Config, Toolkit
from benchmarking.workloads import REPORTS

from onmtlite.io import files

PEER = "transformers"
GENERAL_LINES = 500
ENGINES: dict[str, Config] = {
    "onmtlite": {},
    "onmtlite-native-int8": {"compute_type": "int8"},
    "onmtlite-native-bf16": {"compute_type": "bfloat16"},
    "onmtlite-ctranslate2": {"engine": "ctranslate2"},
    "onmtlite-ctranslate2-int8": {"engine": "ctranslate2", "compute_type": "int8"},
    PEER: {},
}
_DEFAULT_ENGINES = ["onmtlite", "onmtlite-ctranslate2-int8", PEER]


class Comparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.folder = arguments, arguments.folder.resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.results = Results.load(self.folder / "results.json")
        self.model = _located(arguments.model)
        self.task = f"{Path(self.model).name} on {arguments.data.resolve().name}"
        prompt = {name: getattr(arguments, name) for name in ("src_prefix", "src_lang", "tgt_lang")}
        self.prompt = {name: value for name, value in prompt.items() if value}

    def parity(self) -> None:
        source = self._sample("test", self.arguments.lines)[0]
        for beams in (1, self.arguments.beam_size):
            theirs = self._translate(PEER, self.model, source, beams)[0]
            ours = self._translate(
                "onmtlite", _located(self.arguments.checkpoint or self.model), source, beams
            )[0]
            pairs = list(zip(read_lines(ours), read_lines(theirs), strict=True))
            name = f"{self.task}, beam {beams}: % of {len(pairs)} lines equal to transformers'"
            self.results.quality[name] = 100 * fmean(a == b for a, b in pairs)

    def decode(self) -> None:
        (source, target), beams = self._sample("test", self.arguments.lines), self.arguments.beam_size
        label = f"Decoding {self.task}, beam {beams}"

        def run(name: str) -> Run:
            output, measured = self._translate(name, self.model, source, beams)
            self._score(f"{label}, {name}", output, target)
            return measured

        setting = f"{len(read_lines(source))} lines in batches of {self.arguments.batch_size}"
        self._alternate(label, setting, self.arguments.engines, run)

    def finetune(self) -> None:
        """Each report covers one pass over the batches, so both toolkits are timed on the same tokens."""
        steps, size = self.arguments.steps, self.arguments.batch_size
        count = steps // REPORTS
        options = self._on_batches([(place + 0.5) / count for place in range(count)])
        self._alternate(
            f"Fine-tuning {self.task}, {self.arguments.precision}",
            f"{steps} steps of {size} pairs",
            self.arguments.toolkits,
            partial(self._train_for_speed, options=options | {"train_steps": steps, "report_every": count}),
        )

    def memory(self) -> None:
        """The optimizer's state exists from the second step on."""
        options = self._on_batches([1.0]) | {"train_steps": 2, "report_every": 1}
        for name in self.arguments.toolkits:
            label = f"Fine-tuning {self.task}, longest batch of {self.arguments.batch_size}, {name}: peak MB"
            self.results.quality[label] = self._train(name, options)[2]

    def quality(self) -> None:
        """onmtlite keeps its preset's batches, and its validations count as training time."""
        minutes, (source, target) = self.arguments.minutes, self._sample("train")
        test_source, references = self._sample(self.arguments.split, self.arguments.lines)
        options = {"train_src": str(source), "train_tgt": str(target), "train_minutes": minutes}
        for name in self.arguments.toolkits:
            if name == PEER:
                own = {"batch_size": self.arguments.batch_size, "report_every": 20}
            else:
                own = dict(zip(("valid_src", "valid_tgt"), map(str, self._sample("valid")), strict=True))
            model, _, peak = self._train(name, options | own)
            self.results.quality[f"{self.task}, {minutes:g} minutes, {name}: peak MB"] = peak
            output, _ = self._translate(name, model, test_source, self.arguments.beam_size)
            self._score(
                f"{self.task} ({self.arguments.split}), {minutes:g} minutes, {name}", output, references
            )

    def blend(self) -> None:
        """The general text has only a test file, so other lines of it stand in for validation."""
        arguments = self.arguments
        general = [read_lines(arguments.general / f"test.{suffix}") for suffix in arguments.suffixes]
        shuffled = random.Random(0).sample(list(zip(*general, strict=True)), len(general[0]))
        chosen = shuffled[:GENERAL_LINES] if arguments.split == "test" else shuffled[-GENERAL_LINES // 2 :]
        in_domain = list(zip(*map(read_lines, self._sample(arguments.split)), strict=True))
        source = self._write("blend.src", (source for source, _ in in_domain + chosen))
        for weight in arguments.weights:
            model = _located(arguments.checkpoint) if weight else self.model
            if 0 < weight < 1:
                rows = arguments.embedding_weight or weight
                flags = ["-models", model, self.model, "-output", model := f"{self.folder}/blend.pt"]
                flags += f"-weights {weight} {1 - weight} -embedding_weights {rows} {1 - rows}".split()
                subprocess.check_call([*ONMTLITE, "average_models", *flags])
            outputs = iter(
                read_lines(self._translate(arguments.engine, model, source, arguments.beam_size)[0])
            )
            for name, pairs in ((arguments.data.name, in_domain), (arguments.general.name, chosen)):
                self._score(
                    f"{weight:g} of the tuned weights, {len(pairs)} lines of {name} ({arguments.split})",
                    self._write("blend.hyp", islice(outputs, len(pairs))),
                    self._write("blend.ref", (target for _, target in pairs)),
                )

    def _write(self, name: str, lines: Iterable[str]) -> Path:
        (path := self.folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
        return path

    def _alternate(self, label: str, setting: str, names: Sequence[str], run: Callable[[str], Run]) -> None:
        measured = self.results.workloads[label] = Measured(
            f"CPU, {self.arguments.threads} threads, {setting}"
        )
        for round_number in range(self.arguments.rounds):
            for name in names[::-1] if round_number % 2 else names:
                measured.runs.setdefault(name, []).append(done := run(name))
                print(
                    f"{name}: {done.tokens_per_second:,.0f} tok/s, {done.peak_megabytes:,.0f} MB", flush=True
                )

    def _toolkit(self, name: str) -> Toolkit:
        environment = {"OMP_NUM_THREADS": str(self.arguments.threads)}
        if name != PEER:
            return toolkits.onmtlite(self.folder, environment)
        is_tuned = self.arguments.peer_allocator == "tuned"
        return toolkits.transformers(self.folder, environment | (TUNED_ALLOCATOR if is_tuned else {}))

    def _translate(self, name: str, model: str, source: Path, beams: int) -> tuple[Path, Run]:
        label = f"{self.arguments.command}-{name}-beam{beams}"
        output = self.folder / f"{label}.out"
        options = {"model": model, "src": str(source), "output": str(output), "report_time": True}
        options |= {"beam_size": beams, "batch_size": self.arguments.batch_size}
        options |= {"max_length": self.arguments.max_length}
        options |= {"split_sentences": False, "protect": False}  # transformers has neither
        log, peak = self._toolkit(name).run("translate", label, options | self.prompt | ENGINES[name])
        return output, Run(decoding_speed(log), peak)

    def _train(self, name: str, options: Config) -> tuple[str, str, float]:
        """The model, the log and the peak memory."""
        arguments, label = self.arguments, f"{self.arguments.command}-{name}"
        for earlier in self.folder.glob(f"{label}_step_*.pt"):
            earlier.unlink()
        options = options | {"train_from": self.model, "save_model": label, "seed": 1}
        options |= {"model_dtype": arguments.precision}
        options |= dict.fromkeys(
            ("src_seq_length", "src_seq_length_trunc", "tgt_seq_length"), arguments.longest
        )
        own = (
            {"learning_rate": arguments.peer_rate}
            if name == PEER
            else {"preset": "finetune"} | arguments.ours
        )
        return label, *self._toolkit(name).run("train", label, options | self.prompt | own)

    def _train_for_speed(self, name: str, options: Config) -> Run:
        _, log, peak = self._train(name, options)
        return Run(training_speed(log), peak, warm_up_seconds(log))

    def _sample(self, split: str, count: int | None = None) -> tuple[Path, Path]:
        """Plain files of the same seeded choice of lines: the sources, and their references."""
        suffixes = list(self.arguments.suffixes)
        if self.arguments.references and split != "train":
            suffixes.append(self.arguments.references)
        paths = []
        for suffix in suffixes:
            if not (found := sorted(self.arguments.data.glob(f"{split}.{suffix}*"))):
                sys.exit(f"{self.arguments.data} holds no {split}.{suffix}; see --suffixes.")
            lines = list(files.read_lines(str(found[0])))
            chosen = sorted(random.Random(0).sample(range(len(lines)), min(count or len(lines), len(lines))))
            paths.append(self._write(f"{split}-{len(chosen)}.{suffix}", (lines[number] for number in chosen)))
        return paths[0], paths[1]

    def _on_batches(self, quantiles: Sequence[float]) -> Config:
        """Options to train on some of the batches that grouping by length makes, chosen by their length.

        Grouping a small sample instead would mix lengths, and make the Trainer pad more than it really does.
        """
        from benchmarking.transformers_peer import SORTED_TOGETHER, load_tokenizer  # slow to import

        size = self.arguments.batch_size
        paths = self._sample("train", SORTED_TOGETHER * size)
        sources, targets = map(read_lines, paths)
        lengths = [len(ids) for ids in load_tokenizer(self.model, self.prompt)(sources).input_ids]
        ranked, batches = sorted(range(len(sources)), key=lengths.__getitem__), len(sources) // size
        starts = [size * min(int(quantile * batches), batches - 1) for quantile in quantiles]
        chosen = [number for start in starts for number in ranked[start : start + size]]
        options: Config = {"batch_type": "sents", "batch_size": size, "accum_count": [1], "valid_size": 0}
        options["dropout_after_epochs"] = 0  # the Trainer always has dropout
        for name, lines in (("train_src", sources), ("train_tgt", targets)):
            options[name] = str(self._write(f"batches.{name}", (lines[number] for number in chosen)))
        return options

    def _score(self, label: str, output: Path, target: Path) -> None:
        if suffix := self.arguments.references:
            target = target.with_name(f"{target.name.partition('.')[0]}.{suffix}")
        command = ["score", str(output), "-ref", str(target), "-format", "json", "-metrics"]
        printed = subprocess.check_output([*ONMTLITE, *command, *self.arguments.metrics])
        for score in json.loads(printed)["scores"]:
            self.results.quality[f"{label}: {score['name']}"] = score["value"]


def _located(model: str) -> str:
    """The toolkits run in the work folder."""
    return model if "://" in model else str(Path(model).resolve())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("parity", "decode", "finetune", "memory", "quality", "blend"):
        add = commands.add_parser(name, formatter_class=argparse.ArgumentDefaultsHelpFormatter).add_argument
        add("--data", type=Path, required=True, help="the data folder")
        add("--suffixes", nargs=2, default=["en", "de"], help="of its sources and targets")
        add("--references", help="the suffix of files to score against instead, such as refs.jsonl")
        add("--model", default="hf://google-t5/t5-small", help="a name, or a folder of transformers")
        for option in ("src-prefix", "src-lang", "tgt-lang"):
            add(f"--{option}", help="as for translate.py")
        add("--folder", type=Path, default=Path("runs/pretrained-benchmark"), help="the work folder")
        add("--threads", type=int, default=2, help="for both toolkits")
        add(
            "--peer-allocator",
            choices=["tuned", "default"],
            default="tuned",
            help="tuned is faster, and larger",
        )
        add("--batch-size", type=int, default=32 if name == "finetune" else 16, help="in sentences")
        if name in ("parity", "decode", "quality"):
            add("--lines", type=int, default=None if name == "quality" else 200, help="a sample to decode")
        if name not in ("finetune", "memory"):
            add("--beam-size", type=int, default=4, help="parity also compares greedy search")
            add("--max-length", type=int, default=250, help="of an output")
        if name == "parity":
            add("--checkpoint", help="what onmtlite translates with, if --model was exported from it")
        if name == "decode":
            add("--engines", nargs="+", choices=ENGINES, default=_DEFAULT_ENGINES, help="what to time")
        if name == "blend":
            add("--checkpoint", required=True, help="fine-tuned from --model")
            add("--general", type=Path, required=True, help="a folder with general text, as test.en")
            add("--weights", type=float, nargs="+", default=[0, 0.5, 0.7, 1], help="of the checkpoint")
            add("--embedding-weight", type=float, help="of the checkpoint's embeddings, if another")
            add("--engine", choices=ENGINES, default="onmtlite", help="to translate with")
        if name in ("decode", "quality", "blend"):
            add("--metrics", nargs="+", default=["BLEU", "chrF"], help="as for onmtlite score")
        if name in ("decode", "finetune"):
            add("--rounds", type=int, default=3, help="runs of each")
        if name in ("finetune", "memory", "quality"):
            add(
                "--toolkits", nargs="+", choices=["onmtlite", PEER], default=["onmtlite", PEER], help="to run"
            )
            add("--precision", choices=["fp32", "bf16"], default="fp32", help="of both")
            add("--longest", type=int, default=512, help="both cut longer sources, and drop longer targets")
            add("--peer-rate", type=float, default=5e-4, help="the Trainer's peak learning rate")
            add("--ours", type=yaml.safe_load, default={}, help="more options, as '{lora_rank: 16}'")
        if name == "finetune":
            add("--steps", type=int, default=16, help=f"a multiple of {REPORTS}; the first quarter warms up")
        if name == "quality":
            add("--minutes", type=float, default=10, help="of training, for each")
        if name in ("quality", "blend"):
            add("--split", choices=["valid", "test"], default="test", help="choose settings on valid")
    arguments = parser.parse_args()
    if arguments.command == "finetune" and (arguments.steps < 1 or arguments.steps % REPORTS):
        parser.error(f"--steps must be a positive multiple of {REPORTS}")
    return arguments


def main() -> None:
    comparison = Comparison(arguments := parse_arguments())
    try:
        getattr(comparison, arguments.command)()
    except RunFailed as error:
        sys.exit(str(error))
    finally:
        comparison.results.save(comparison.folder / "results.json")
        print(f"\n{comparison.results}")


if __name__ == "__main__":
    main()
