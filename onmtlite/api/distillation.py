"""Sequence-level distillation (Kim and Rush 2016): a student learns from a teacher's outputs."""

import hashlib
import json
import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from onmtlite.api import training
from onmtlite.api.arguments import catalogued_schema
from onmtlite.api.translation import Translator
from onmtlite.checkpoint.saver import SaverOptions
from onmtlite.data.aligned import TextFile, TextOptions
from onmtlite.data.corpora.sources import RawFileOptions
from onmtlite.data.transforms.pretrained import PromptOptions
from onmtlite.errors import UserError
from onmtlite.io.checkpoint_names import find_checkpoint, saved_steps
from onmtlite.io.files import atomic_path, is_stream, read_lines
from onmtlite.io.hub import Repository, is_pretrained
from onmtlite.io.locks import locked
from onmtlite.io.storage import local_only, version_of
from onmtlite.options import Config, Options, Origin
from onmtlite.options.config_file import read_mapping
from onmtlite.options.presets import preset_values
from onmtlite.runtime.devices import return_memory
from onmtlite.training.parallel.process_group import ProcessGroup
from onmtlite.training.spec import TrainingSpec

logger = logging.getLogger(__name__)

PART_LINES = 2000  # that an interruption may cost


class DistillOptions(Options):
    """Distillation. All other options are train's, and describe the student."""

    teacher: str = Field(min_length=1, description="A checkpoint, a -save_model prefix or hf://ORG/NAME.")
    src: list[str] = Field(min_length=1, description="Files of source text for the teacher to translate.")
    teacher_options: str = Field(
        "{}",
        description="translate's options for the teacher, such as '{beam_size: 2, engine: ctranslate2}'.",
    )


OPTIONS = (DistillOptions, *training.OPTIONS)


def run(config: Config, set_up: training.SetUp | None = None) -> None:
    options, pairs = config.read(DistillOptions), config.read(RawFileOptions)
    prefix = config.read(SaverOptions).save_model
    folder = local_only(prefix, "-save_model").with_name(f"{Path(prefix).name}.distill")
    _check_before_translating(config, options, pairs)
    with locked(str(folder), "-save_model"):
        teacher = Teacher(config, folder)
        sources, outputs = teacher.corpus(prefix)
        del teacher
        return_memory()
        targets = pairs.train_tgt or pairs.train_src  # then those files hold both sides
        files = {"train_src": [*pairs.train_src, sources], "train_tgt": [*targets, outputs]}
        if pairs.train_ids:
            files["train_ids"] = [*pairs.train_ids, "teacher"]
        training.run(_student_config(config.with_values(Origin.FLAG, files)), set_up)


class Teacher:
    """Each part of its output is a file named after all that decides it, so a restart repeats no work."""

    def __init__(self, config: Config, folder: Path) -> None:
        options, text = config.read(DistillOptions), config.read(TextOptions)
        self._files, self._folder = [text.side(path, 0) for path in options.src], folder
        self._model = find_checkpoint(options.teacher)
        self._options = read_mapping("teacher_options", options.teacher_options)
        self._device: dict[str, Any] = {"gpu": 0} if config.given.get("gpu_ranks") else {}
        if is_pretrained(self._model):  # a checkpoint remembers its task
            self._options = config.read(PromptOptions).model_dump(exclude_defaults=True) | self._options
            version = Repository.open(self._model).version
        else:
            version = version_of(self._model)
        self._identity = [self._model, version, self._options]

    def corpus(self, student: str) -> tuple[str, str]:
        """The paths of all sources, and of their translations."""
        self._folder.mkdir(parents=True, exist_ok=True)
        parts = [part for file in self._files for part in self._translated_parts(file)]
        name = _digest([part.name for part in parts])
        sources, outputs = (self._folder / f"corpus-{name}.{side}" for side in ("src", "tgt"))
        if not outputs.exists():
            if saved_steps(student) and any(self._folder.glob("corpus-*.tgt")):
                raise UserError(
                    f"The checkpoints {student}_step_N.pt learnt from another text or teacher. Move them "
                    "away, and run this command again; the translations are kept."
                )
            _write(sources, (line for file in self._files for line in file.lines()))
            _write(outputs, (line for part in parts for line in read_lines(str(part))))
        logger.info("The teacher's corpus is %s and %s.", sources, outputs)
        return str(sources), str(outputs)

    @cached_property
    def _translator(self) -> Translator:
        return Translator.load(self._model, **(self._device | self._options))

    def _translated_parts(self, file: TextFile) -> Iterator[Path]:
        total, done, lines = sum(1 for _ in file.lines()), 0, file.lines()
        while sources := list(islice(lines, PART_LINES)):
            part = self._folder / f"part-{_digest([self._identity, sources])}.tgt"
            if not part.exists():
                _write(part, self._translate(sources, f"{file}, from line {done + 1} on"))
                logger.info(
                    "The teacher has translated %d of the %d lines of %s.", done + len(sources), total, file
                )
            done += len(sources)
            yield part

    def _translate(self, sources: list[str], place: str) -> list[str]:
        """An output that was cut short is mostly a loop. It is left empty, so training skips the pair."""
        translator = self._translator
        try:
            bests = [own.hypotheses[0] for own in translator.translate(sources)]
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        return ["" if best.was_cut else best.text for best in bests]


def _student_config(config: Config) -> Config:
    given = config.given
    preset = given.get("preset") or ("finetune" if given.get("train_from") else "auto")
    config = config.with_values(Origin.FLAG, {"preset": preset, "resume": True})
    return config.with_values(
        Origin.PRESET, preset_values(config.given, "train", catalogued_schema("train")), preset
    )


def _check_before_translating(config: Config, options: DistillOptions, pairs: RawFileOptions) -> None:
    """The teacher may take hours, after which a mistake in the student's options would be a bad surprise."""
    for name in ("data", "encoding", "train_align"):
        if name in config.given:
            raise UserError(
                f"distill takes no -{name}: it reads UTF-8 text from -src, -train_src and -train_tgt."
            )
    text, files = config.read(TextOptions), list[TextFile]()
    for path in (*options.src, *pairs.train_src, *pairs.train_tgt, *pairs.valid_src, *pairs.valid_tgt):
        if is_stream(path):
            raise UserError(f"{path} is a pipe, but distill reads its files again when it resumes.")
    for sources, targets in ((pairs.train_src, pairs.train_tgt), (pairs.valid_src, pairs.valid_tgt)):
        files += (file for pair in zip_longest(sources, targets) for file in text.pair(*pair))
    for file in (*files, *(text.side(path, 0) for path in options.src)):
        if not any(map(str.strip, file.lines())):
            raise UserError(f"{file} is empty.")
    TrainingSpec.read(_student_config(config), False, ProcessGroup(torch.device("cpu")))


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _write(path: Path, lines: Iterable[str]) -> None:
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(" ".join(line.splitlines()) + "\n" for line in lines)
