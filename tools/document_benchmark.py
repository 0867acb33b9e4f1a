"""Measure sentence splitting, protected spans and glossaries, each beside the plain run.

    python tools/document_benchmark.py placeholders --model mine --data DATA
    python tools/document_benchmark.py tags word-tags terms articles --model hf://google-t5/t5-small \
        --data DATA --src_prefix "translate English to German: "
    python tools/document_benchmark.py sentences stand-ins speed --model multi30k --data DATA

DATA holds godot-en-de, markup-en-de, ntrex-en-de and multi30k/raw. Choose methods with `--split dev`.
"""

import argparse
import html
import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import sacrebleu

from onmtlite.api.calls import config_of
from onmtlite.api.decoding import LoadedModel
from onmtlite.documents.glossary import Glossary
from onmtlite.documents.spans import placeholders
from onmtlite.inference.job import Line, SegmentOptions
from onmtlite.inference.results import Remark, Result
from onmtlite.io.files import read_lines

PLAIN, FULL = (SegmentOptions(split_sentences=is_on, protect=is_on) for is_on in (False, True))
TAG = re.compile(r"<[^<>]*>")
PAIR = re.compile(r'<g id="(\d+)">([^<]*)</g>')
EMOJI = ["😀", "🐶", "👍🏽", "❤️", "🇩🇪"]


@dataclass
class Trial:
    model: LoadedModel
    data: Path
    is_test: bool
    limit: int | None

    def pairs(self, test: str, dev: str, spread: bool = True) -> tuple[list[str], list[str]]:
        """Under a limit, lines from all over the file, or else its first ones."""
        sides = [
            list(read_lines(str(self.data / (test if self.is_test else dev).format(own))))
            for own in ("en", "de")
        ]
        step = max(len(sides[0]) // self.limit, 1) if self.limit and spread else 1
        return sides[0][::step][: self.limit], sides[1][::step][: self.limit]

    def results(self, lines: Sequence[str], options: SegmentOptions, **changes: Any) -> list[Result]:
        job = replace(self.model.job, segments=options, **changes)
        return list(self.model.segments.translate(map(Line, lines), job))

    def translate(self, lines: Sequence[str], options: SegmentOptions, **changes: Any) -> list[str]:
        return [result.outputs[0].text for result in self.results(lines, options, **changes)]


def bleu(outputs: Sequence[str], references: Sequence[str], lowercase: bool = False) -> str:
    return f"{sacrebleu.corpus_bleu(outputs, [references], lowercase=lowercase).score:.2f}"


def untagged(lines: Sequence[str]) -> list[str]:
    return [html.unescape(TAG.sub("", line)).strip() for line in lines]


def is_well_formed(line: str) -> bool:
    try:
        ElementTree.fromstring(f"<line>{line.replace('&', '&amp;')}</line>")
    except ElementTree.ParseError:
        return False
    return True


def check_placeholders(trial: Trial) -> Iterator[str]:
    sources, references = trial.pairs("godot-en-de/test.{}", "godot-en-de/valid.{}")
    unsplit = SegmentOptions(split_sentences=False, protect=True)
    for name, options in (("plain", PLAIN), ("protected", unsplit), ("split and protected", FULL)):
        outputs = trial.translate(sources, options)
        kept = [
            placeholders(a) == placeholders(b)
            for a, b in zip(sources, outputs, strict=True)
            if placeholders(a)
        ]
        chrf = sacrebleu.corpus_chrf(outputs, [references]).score
        yield f"{name}: kept in {sum(kept)} of {len(kept)} lines, chrF {chrf:.2f}"


def check_tags(trial: Trial, name: str = "eurlex") -> Iterator[str]:
    sources, references = trial.pairs(f"markup-en-de/test-{name}.{{}}", f"markup-en-de/dev-{name}.{{}}")
    outputs = trial.translate(sources, FULL)
    tagged = [(a, b) for a, b in zip(sources, outputs, strict=True) if TAG.search(a)]
    kept = sum(sorted(TAG.findall(a)) == sorted(TAG.findall(b)) for a, b in tagged)
    sound = sum(is_well_formed(output) for _, output in tagged)
    yield f"of {len(tagged)} lines with tags, {kept} keep all and {sound} are well formed"
    placed = [
        words.strip() == dict(PAIR.findall(output)).get(key, "").strip()
        for output, reference in zip(outputs, references, strict=True)
        for key, words in PAIR.findall(reference)
        if re.search(rf"(?<!\w){re.escape(words.strip())}(?!\w)", TAG.sub("", output))
    ]
    yield f"of {len(placed)} pairs whose words are the reference's, {sum(placed)} are around just those"
    plain, wanted = trial.translate(untagged(sources), PLAIN), untagged(references)
    yield f"BLEU without tags {bleu(untagged(outputs), wanted)}; untagged input {bleu(plain, wanted)}"


def batches_of_one_glossary(lines: Sequence[str], terms: Sequence[list[tuple[str, str]]]) -> list[list[int]]:
    """Lines that can share a glossary, as none of them holds another's term."""
    glossaries = list(map(Glossary, terms))
    batches: list[list[int]] = []
    for number, line in enumerate(lines):
        for batch in batches:
            if not any(
                any(glossaries[own].find(line)) or any(glossaries[number].find(lines[own])) for own in batch
            ):
                batch.append(number)
                break
        else:
            batches.append([number])
    return batches


def check_terms(trial: Trial) -> Iterator[str]:
    """Each line is translated with a glossary of its own marked terms."""
    tagged = trial.pairs("markup-en-de/test-glossary.{}", "markup-en-de/dev-glossary.{}")
    sources, references = map(untagged, tagged)
    terms = []
    for source, reference in zip(*tagged, strict=True):
        targets = dict(PAIR.findall(reference))
        terms.append(
            [(term.strip(), targets[key].strip()) for key, term in PAIR.findall(source) if key in targets]
        )
    guided = list(sources)
    for batch in batches_of_one_glossary(sources, terms):
        glossary = Glossary(entry for number in batch for entry in terms[number])
        outputs = trial.translate([sources[number] for number in batch], FULL, glossary=glossary)
        for number, output in zip(batch, outputs, strict=True):
            guided[number] = output
    for name, outputs in (("plain", trial.translate(sources, PLAIN)), ("with the glossary", guided)):
        wanted = [
            (target.lower(), line.lower())
            for line, own in zip(outputs, terms, strict=True)
            for _, target in own
        ]
        inside = sum(target in line for target, line in wanted)
        whole = sum(bool(re.search(rf"(?<!\w){re.escape(target)}(?!\w)", line)) for target, line in wanted)
        score = bleu(outputs, references)
        yield f"{name}: {inside} of {len(wanted)} terms appear, {whole} as whole words; BLEU {score}"


def check_sentences(trial: Trial) -> Iterator[str]:
    sources, references = trial.pairs("multi30k/raw/test2016.{}.gz", "multi30k/raw/val.{}.gz")

    def in_fours(lines: Sequence[str]) -> list[str]:
        return [" ".join(lines[start : start + 4]) for start in range(0, len(lines), 4)]

    plain, wanted = trial.translate(sources, PLAIN), in_fours(references)
    yield f"plain {bleu(plain, references)}, protected {bleu(trial.translate(sources, FULL), references)}"
    joined = trial.translate(in_fours(sources), FULL)
    yield f"joined in fours: BLEU {bleu(joined, wanted)}; plain {bleu(in_fours(plain), wanted)}"
    capitals = trial.translate([line.upper() for line in sources], FULL)
    # Capitals have no ß.
    folded = [[line.casefold() for line in lines] for lines in (capitals, plain, references)]
    yield f"in capitals: case-folded BLEU {bleu(folded[0], folded[2])}; plain {bleu(folded[1], folded[2])}"
    decorated, emoji = [], [EMOJI[number % len(EMOJI)] for number in range(len(sources))]
    for number, words in enumerate(map(str.split, sources)):
        words.insert(number % (len(words) + 1), emoji[number])
        decorated.append(" ".join(words))
    outputs = list(zip(trial.translate(decorated, FULL), emoji, strict=True))
    kept, bare = sum(own in line for line, own in outputs), [line.replace(own, "") for line, own in outputs]
    yield f"with an emoji: {kept} of {len(outputs)} kept; BLEU without them {bleu(bare, references)}"


def check_stand_ins(trial: Trial) -> Iterator[str]:
    """A noun that both languages spell alike, such as "baby", becomes a placeholder on both sides."""
    sources, references = [], []
    for source, reference in zip(
        *trial.pairs("multi30k/raw/test2016.{}.gz", "multi30k/raw/val.{}.gz"), strict=True
    ):
        shared = (
            own for own in re.findall(r" ([A-Z][a-z]{2,})\b", reference) if own.lower() in source.split()
        )
        if noun := next(shared, None):
            sources.append(re.sub(rf"\b{noun.lower()}\b", "{name}", source, count=1))
            references.append(re.sub(rf"\b{noun}\b", "{name}", reference, count=1))
    results = trial.results(sources, FULL)
    outputs = [result.outputs[0].text for result in results]
    kept = sum(line.count("{name}") == 1 for line in outputs)
    patched = sum(Remark.PATCHED in result.remarks for result in results)
    found, wanted = ([line.replace("{name}", "X") for line in lines] for lines in (outputs, references))
    yield f"kept in {kept} of {len(outputs)} lines, {patched} of them patched; BLEU {bleu(found, wanted)}"


def check_articles(trial: Trial) -> Iterator[str]:
    """NTREX has no development set, so runs of ten legal sentences stand in for it."""
    sources, references = map(
        untagged, trial.pairs("ntrex-en-de/test.{}", "markup-en-de/dev-glossary.{}", spread=False)
    )
    names = [str(number // 10) for number in range(len(sources))]
    if trial.is_test:
        names = [line.split("\t")[-1] for line in read_lines(str(trial.data / "ntrex-en-de/documents.tsv"))]

    def articles(lines: Sequence[str]) -> list[str]:
        groups = groupby(zip(names, lines, strict=False), lambda own: own[0])
        return [" ".join(line for _, line in group) for _, group in groups]

    whole, apart = trial.translate(articles(sources), FULL), articles(trial.translate(sources, PLAIN))
    wanted = articles(references)
    yield f"{len(wanted)} whole: BLEU {bleu(whole, wanted)}; by sentence {bleu(apart, wanted)}"


def check_speed(trial: Trial) -> Iterator[str]:
    sources, _ = trial.pairs("multi30k/raw/test2016.{}.gz", "multi30k/raw/val.{}.gz")
    seconds: dict[SegmentOptions, list[float]] = {PLAIN: [], FULL: []}
    for options in [PLAIN, FULL] * 3:
        started = time.perf_counter()
        trial.translate(sources, options)
        seconds[options].append(time.perf_counter() - started)
    plain, full = map(min, seconds.values())
    yield f"best of three: {plain:.2f} s plain, {full:.2f} s split and protected ({full / plain - 1:+.1%})"


CHECKS: dict[str, Callable[[Trial], Iterator[str]]] = {
    "placeholders": check_placeholders,
    "tags": check_tags,
    "word-tags": partial(check_tags, name="glossary"),  # most of eurlex's enclose a whole line
    "terms": check_terms,
    "sentences": check_sentences,
    "stand-ins": check_stand_ins,
    "articles": check_articles,
    "speed": check_speed,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    parser.add_argument("--limit", type=int, help="use only so many lines of each set")
    for name in ("src_prefix", "beam_size", "engine", "compute_type", "gpu"):
        parser.add_argument(
            f"--{name}", type=int if name in ("beam_size", "gpu") else str, help="as for translate"
        )
    values = vars(parser.parse_args())
    checks, data, split, limit = map(values.pop, ("checks", "data", "split", "limit"))
    logging.disable(logging.WARNING)
    config = config_of("translate", {name: value for name, value in values.items() if value is not None})
    trial = Trial(LoadedModel([values["model"]], config), data, split == "test", limit)
    for name in checks:
        for row in CHECKS[name](trial):
            print(f"{name}: {row}", flush=True)


if __name__ == "__main__":
    main()
