"""onmtlite's Whisper beside transformers and faster-whisper, in turn on the same CPU.

  parity    features, logits and greedy text beside transformers', also after export
  decode    seconds of audio a second, beside `generate` and faster-whisper
  finetune  clips a second on spoken digits, beside Seq2SeqTrainer
  digits    words right for a speaker who was held out: untuned, fine-tuned, or trained from scratch
  long      the word error rate on a long recording
  memory    the peak for five minutes of speech, and for an hour

Sentences are synthetic speech: espeak-ng reads the lines of -text. -fsdd is the Free Spoken Digit Dataset's
folder of recordings. Recordings, models and logs go to the work folder.
"""

import argparse
import os
import re
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median

import jiwer
import torch
from benchmarking import speech_data
from benchmarking.corpus import read_lines
from benchmarking.measure import ONMTLITE, run_logged
from benchmarking.speech_data import RATE, read_clip, read_manifest, write_manifest
from benchmarking.toolkits import TUNED_ALLOCATOR

from onmtlite import Translator
from onmtlite.checkpoint.export import export
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.collation import collate
from onmtlite.runtime.devices import tune_process

Decoder = Callable[[list[str]], list[str]]
ENGINES = ["generate", "native", "native-int8", "ctranslate2", "ctranslate2-int8"]
ENGINES += ["faster-whisper", "faster-whisper-int8"]
_STEP = re.compile(r"^\[([^\]]+) INFO\] Step\s+(\d+)/", re.MULTILINE)


class SpeechComparison:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments, self.folder, self.model = arguments, arguments.folder.resolve(), arguments.model
        self.folder.mkdir(parents=True, exist_ok=True)
        self.model = self.model if self.model.startswith("hf://") else str(Path(self.model).resolve())

    def parity(self) -> None:
        from benchmarking.whisper_peer import TransformersWhisper

        clips, long = self._clips(), [str(self._talk(self.arguments.minutes))]
        theirs = TransformersWhisper(self.model, self.arguments.src_lang)
        checkpoint, first = Checkpoint.open(self.model), clips[:2]
        lexicon, model = checkpoint.lexicon.prompted(src_lang="en"), checkpoint.restore_model().eval()
        examples = [lexicon.example([path], lexicon.tgt.tokens("A dog runs.")) for path in first]
        batch = collate(examples, lexicon, torch.device("cpu"))
        features = theirs.features([*map(read_clip, first)]).input_features
        with torch.inference_mode():
            logits = model.generator.projection(model.decode(model.encode(batch.src), batch.tgt_in).hidden)
            given = batch.tgt_in.layout.pad(batch.tgt_in.data)
            expected = theirs.model(features, decoder_input_ids=given).logits.flatten(0, 1)
        for name, own, other in (("Features", batch.src.data[:, 0], features), ("Logits", logits, expected)):
            print(f"{name} differ by {(own - other).abs().max() / other.abs().max():.1e} of their scale.")
        wanted, wanted_long = theirs.clips(clips), theirs.recording(long[0])
        exported = TransformersWhisper(self._exported("transformers"), self.arguments.src_lang)
        pairs = zip(theirs.model.state_dict().values(), exported.model.state_dict().values(), strict=True)
        print("The exported weights are the same:", all(one.equal(other) for one, other in pairs))
        decoders = {name: self._decoder(name) for name in self.arguments.engines or ["native", "ctranslate2"]}
        decoders["exported"] = lambda paths: (
            exported.recording(*paths) if paths == long else exported.clips(paths)
        )
        for name, decode in decoders.items():
            count = len(clips) if name == "native" else self.arguments.other_clips or len(clips)
            same = sum(own == other for own, other in zip(decode(clips[:count]), wanted, strict=False))
            rate = jiwer.wer(wanted_long, decode(long))
            print(f"{name}: {same} of {count} clips have the same text; the long one differs by {rate:.2%}.")

    def decode(self) -> None:
        tune_process()
        decoders = {name: self._decoder(name) for name in self.arguments.engines or ENGINES}
        clips = self._clips()
        for decode in decoders.values():
            decode(clips[:1])
        for task, paths in (("clips", clips), ("recording", [str(self._talk(self.arguments.minutes))])):
            seconds, times = sum(len(read_clip(path)) for path in paths) / RATE, dict[str, list[float]]()
            texts = {}
            for _ in range(self.arguments.rounds):
                for name, decode in decoders.items():
                    started = time.perf_counter()
                    texts[name] = [own.strip() for own in decode(paths)]
                    times.setdefault(name, []).append(time.perf_counter() - started)
            for name, own in times.items():
                spread = " ".join(f"{seconds / each:.1f}" for each in own)
                first = next(iter(texts.values()))
                same = sum(one == other for one, other in zip(texts[name], first, strict=True))
                print(
                    f"{task}, {name}: {seconds / median(own):.1f} s/s ({spread}), "
                    f"{len(' '.join(texts[name]).split())} words, {same} of {len(paths)} like the first"
                )

    def finetune(self) -> None:
        """The padded runs take Seq2SeqTrainer's default batch size."""
        manifest = write_manifest(
            self.folder / "speed.csv", speech_data.digit_rows(self.arguments.fsdd)[:480]
        )
        given = f"-train_from {shlex.quote(self.model)} -train_src {manifest.name}"
        ours = (
            f"train {given} -src_lang en -valid_size 0 -keep_checkpoint 0 -report_every 1 -save_model speed"
            " -model_dtype fp32"  # as the peer
        )
        peer = [sys.executable, "-m", "benchmarking.whisper_peer", *shlex.split(given)]
        runs = {
            "Seq2SeqTrainer": (peer, 8, 3),
            "padded": ([*ONMTLITE, *shlex.split(f"{ours} -audio_padding 30 -timestamp_share 0")], 8, 3),
            "preset": ([*ONMTLITE, *shlex.split(ours)], 16, 24),
        }
        path = os.pathsep.join([str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")])
        for _ in range(self.arguments.rounds):
            for name, (command, size, steps) in runs.items():
                flags, log = (
                    ["-batch_size", str(size), "-train_steps", str(steps)],
                    self.folder / f"{name}.log",
                )
                peak = run_logged(command + flags, log, TUNED_ALLOCATOR | {"PYTHONPATH": path})
                (start, first), *_, (end, last) = _STEP.findall(log.read_text())
                seconds = (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()
                print(f"{name}: {size * (int(last) - int(first)) / seconds:.2f} clips/s, {peak:.0f} MB")

    def digits(self) -> None:
        """-flags go to train. A -skip speaker is in neither set, as when a recipe is being chosen."""
        arguments, rows = self.arguments, speech_data.digit_rows(self.arguments.fsdd)
        unused = (arguments.speaker, arguments.skip)
        write_manifest(self.folder / "clips/metadata.csv", (row for row in rows if row[1] not in unused))
        tests = [row for row in rows if row[1] == arguments.speaker][: arguments.clips]
        model, files = f"{self.folder}/digits", "-train_src clips/metadata.csv"
        for old in self.folder.glob("digits_step_*.pt"):
            old.unlink()
        if arguments.recipe == "untuned":
            model = self.model
        elif arguments.recipe == "finetune":
            start = f"-train_from {shlex.quote(self.model)} -preset finetune"
            self._run(f"train {start} {files} -save_model digits {arguments.flags}", "digits")
        else:
            features = "-sample_rate 8000 -window_size 0.032 -mel_bins 32"
            self._run(f"preprocess {files} -valid_size 0.1 {features} -save_data d -overwrite", "prepare")
            config = shlex.quote(str(Path(__file__).resolve().parents[1] / "configs/fsdd.yaml"))
            self._run(f"train -config {config} -data d -save_model digits {arguments.flags}", "digits")
        language = {"src_lang": "en"} if arguments.recipe == "untuned" else {}
        outputs = [
            own.text for own in Translator.load(model, None, **language).translate(row[0] for row in tests)
        ]
        pairs = zip((row[2] for row in tests), map(_normalized, outputs), strict=True)
        mistakes = Counter(f"{said} as '{heard[:20]}'" for said, heard in pairs if said != heard)
        right = len(tests) - mistakes.total()
        print("Commonest mistakes:", ", ".join(f"{own} ({count})" for own, count in mistakes.most_common(8)))
        print(f"{arguments.recipe}: {right} of {len(tests)} words right ({right / len(tests):.1%}).")

    def long(self) -> None:
        """Of sentences, or with -fsdd of one speaker's digits."""
        if self.arguments.fsdd:
            speaker, minutes = self.arguments.speaker, self.arguments.minutes
            rows = (row for row in speech_data.digit_rows(self.arguments.fsdd) if row[1] == speaker)
            parts = ((read_clip(path), text) for path, _, text in rows)
            path = speech_data.long_recording(self.folder / f"{speaker}{minutes:g}.wav", parts, minutes)
        else:
            path = self._talk(self.arguments.minutes)
        segments = list(Translator.load(self.model, src_lang="en").transcribe(path))
        said, heard = path.with_suffix(".txt").read_text("utf-8"), " ".join(own.text for own in segments)
        found = jiwer.process_words(_normalized(said), _normalized(heard))
        print(f"WER {found.wer:.1%}, with {found.deletions} words left out, in {len(segments)} segments.")

    def memory(self) -> None:
        for minutes in (5, 60):
            files = f"-src {self._talk(minutes).name} -output talk{minutes}.srt {self.arguments.flags}"
            peak = self._run(f"translate -model {shlex.quote(self.model)} {files}", f"memory{minutes}")
            print(f"{minutes} minutes: {peak:.0f} MB")

    def _decoder(self, name: str) -> Decoder:
        """Greedy, with no fallback to sampling and no earlier text as a prompt."""
        language, compute_type = self.arguments.src_lang, "int8" if name.endswith("int8") else "float32"
        if name == "generate":
            from benchmarking.whisper_peer import TransformersWhisper

            theirs = TransformersWhisper(self.model, language)
            return lambda paths: theirs.recording(*paths) if _is_long(paths) else theirs.clips(paths)
        if name.startswith("faster-whisper"):
            from faster_whisper import WhisperModel

            folder, threads = self._exported("ctranslate2"), torch.get_num_threads()
            model = WhisperModel(folder, "cpu", compute_type=compute_type, cpu_threads=threads)
            plain = partial(model.transcribe, beam_size=1, temperature=0, condition_on_previous_text=False)
            return lambda paths: [
                "".join(
                    segment.text
                    for segment in plain(read_clip(path), language, without_timestamps=not _is_long(paths))[0]
                )
                for path in paths
            ]
        engine = name.removesuffix("-int8")
        ours = Translator.load(
            self.model, engine=engine, compute_type=compute_type, src_lang=language or "auto"
        )
        return lambda paths: [own.text for own in ours.translate(paths)]

    def _exported(self, format: str) -> str:
        shutil.rmtree(folder := self.folder / f"exported.{format}", ignore_errors=True)
        export(Checkpoint.open(self.model), str(folder), "float32", format)
        return str(folder)

    def _clips(self) -> list[str]:
        sentences = read_lines(self.arguments.text)[: self.arguments.clips or 100]
        manifest = speech_data.sentence_clips(self.folder / "sentences", sentences)
        return [row["file_name"] for row in read_manifest(manifest)]

    def _talk(self, minutes: float) -> Path:
        parts = ((speech_data.spoken(text, "en-us"), text) for text in cycle(read_lines(self.arguments.text)))
        return speech_data.long_recording(self.folder / f"talk{minutes:g}.mp3", parts, minutes)

    def _run(self, command: str, name: str) -> float:
        return run_logged([*ONMTLITE, *shlex.split(command)], self.folder / f"{name}.log", {})


def _is_long(paths: Sequence[str]) -> bool:
    return paths[0].endswith(".mp3")


def _normalized(text: str) -> str:
    """Without case and punctuation, and with single digits spelt out."""
    words = re.sub(r"[^\w\s']", " ", text.lower()).split()
    return " ".join(speech_data.DIGITS[int(own)] if re.fullmatch("[0-9]", own) else own for own in words)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["parity", "decode", "finetune", "digits", "long", "memory"])
    parser.add_argument("-model", default="hf://openai/whisper-tiny")
    parser.add_argument("-folder", type=Path, default=Path("speech-benchmark"), help="the work folder")
    parser.add_argument("-text", type=Path, help="English sentences, one a line")
    parser.add_argument("-fsdd", type=Path, help="the folder of 0_george_0.wav and the others")
    parser.add_argument("-clips", type=int, help="by default 100 sentences, or all of a speaker's digits")
    parser.add_argument("-other_clips", type=int, help="for parity: fewer for all but the native engine")
    parser.add_argument("-minutes", type=float, default=5, help="of the long recording")
    parser.add_argument("-src_lang", help="by default, it is detected")
    parser.add_argument("-engines", nargs="+", choices=ENGINES)
    parser.add_argument("-rounds", type=int, default=3)
    parser.add_argument("-recipe", choices=["finetune", "untuned", "scratch"], default="finetune")
    parser.add_argument("-speaker", default="yweweler", help="who is held out and tested")
    parser.add_argument("-skip", help="a speaker to leave out altogether")
    parser.add_argument("-flags", default="", help="more for train or translate, as -flags='-seed 1'")
    arguments = parser.parse_args()
    needed = "fsdd" if arguments.task in ("finetune", "digits") else "text"
    if not (getattr(arguments, needed) or (arguments.task == "long" and arguments.fsdd)):
        parser.error(f"{arguments.task} needs -{needed}")
    getattr(SpeechComparison(arguments), arguments.task)()


if __name__ == "__main__":
    main()
