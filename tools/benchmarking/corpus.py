"""Multi30k in joint BPE subwords, so that no toolkit is timed on tokenising."""

import random
import shutil
from pathlib import Path

import numpy as np
import sentencepiece
from sacrebleu.metrics import BLEU

from onmtlite.data.prepared import open_prepared

PIECES = 8000
JOINED_COPIES = 4


def read_lines(path: Path) -> list[str]:
    return path.read_text("utf-8").removesuffix("\n").split("\n")


def bleu(outputs: list[str], references: Path) -> float:
    return BLEU().corpus_score(outputs, [read_lines(references)]).score


def write_encoded_data(raw: Path, folder: Path, pieces: int = PIECES) -> None:
    """Does nothing if the folder has the files already."""
    if (folder / "vocab.txt").exists():
        return
    sentencepiece.SentencePieceTrainer.train(
        input=[str(raw / "train.en"), str(raw / "train.de")],
        model_prefix=str(folder / "pieces"),
        model_type="bpe",
        vocab_size=pieces,
        character_coverage=1.0,
        minloglevel=2,
    )
    model = sentencepiece.SentencePieceProcessor(model_file=str(folder / "pieces.model"))
    for name in ("train.en", "train.de", "val.en", "test2016.en"):
        encoded = model.encode(read_lines(raw / name), out_type=str)
        (folder / name).write_text("".join(f"{' '.join(line)}\n" for line in encoded), "utf-8")
    for language in ("en", "de"):  # for the run that splits them on the fly
        shutil.copyfile(raw / f"train.{language}", folder / f"raw.{language}")
    counted = (f"{model.id_to_piece(index)}\t{pieces - index}\n" for index in range(3, pieces))
    (folder / "vocab.txt").write_text("".join(counted), "utf-8")


def write_joined_data(folder: Path) -> None:
    """Each sentence joined to several others: enough lines for a GPU's batches, and as long as news text.

    Plain copies would not do, as the peers drop a source that a batch already holds.
    """
    for language in ("en", "de"):
        lines, draw = read_lines(folder / f"train.{language}"), random.Random(1)
        joined = (f"{line} {draw.choice(lines)}\n" for line in lines * JOINED_COPIES)
        (folder / f"joined.{language}").write_text("".join(joined), "utf-8")


def read_detokenised(path: Path, folder: Path) -> list[str]:
    model = sentencepiece.SentencePieceProcessor(model_file=str(folder / "pieces.model"))
    return [model.decode_pieces(line.split()) for line in read_lines(path)]


def sizes(prefix: Path) -> tuple[list[tuple[int, int]], int]:
    """Of prepared data: each pair's source and target tokens, with the end token, and the vocabulary's."""
    data = open_prepared(str(prefix))
    src, tgt = (data.train.lengths(side, np.arange(len(data.train))) for side in ("src", "tgt"))
    return list(zip(src.tolist(), (tgt + 1).tolist(), strict=True)), len(data.lexicon.tgt.vocab)
