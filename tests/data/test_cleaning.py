"""The filters for noisy pairs, as `onmtlite clean` and as transforms."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.prepared import open_prepared
from onmtlite.data.transforms.cleaning import _Hashes
from onmtlite.data.word_association import WordAssociation
from tests.helpers import ROOT, read_lines, refused, run, write_lines

WHO = {
    "The old man": "Der alte Mann",
    "A young woman": "Eine junge Frau",
    "The little dog": "Der kleine Hund",
    "Our teacher": "Unser Lehrer",
    "Every child": "Jedes Kind",
}
DOES = {
    "is sleeping": "schläft",
    "is waiting": "wartet",
    "plays": "spielt",
    "is standing": "steht",
    "sings": "singt",
}
WHERE = {
    "in the kitchen": "in der Küche",
    "on the street": "auf der Straße",
    "behind a house": "hinter einem Haus",
    "near the water": "nahe am Wasser",
}
CLEAN = [
    (f"{who} {does} {where}.", f"{WHO[who]} {DOES[does]} {WHERE[where]}.")
    for who in WHO
    for does in DOES
    for where in WHERE
]
CLEAN += [("OK", "OK"), ("Save 1,250.5 of 2 files to %s", "1.250,5 von zwei Dateien in %s speichern")]
NOISE = {
    "an earlier duplicate": (f" {CLEAN[0][0]}", CLEAN[0][1]),
    "a target that copies the source": ("This was never translated.", "this was never translated"),
    "an unusual length ratio": ("The weather was much better than we had expected.", "Das Wetter"),
    "other placeholders or tags": ("Open <b>{name}</b> now", "Jetzt <b>{Name}</b> öffnen"),
    "other numbers": ("It has 4729 pages", "Es hat 472 Seiten"),
    "a target in another language": (
        "We are going home now, my friends.",
        "Nous rentrons à la maison maintenant, mes amis.",
    ),
    "a source in another language": (
        "Wir gehen jetzt nach Hause, meine Freunde.",
        "Wir gehen nun heim, liebe Freunde.",
    ),
    "unrelated sides": (CLEAN[0][0], "Eine junge Frau singt nahe am Wasser."),
    "a source of the validation or test set": ("Good morning!", "Guten Morgen!"),
    "an empty side": ("Alone", ""),
}


@pytest.fixture(autouse=True)
def _noisy_corpus():
    write_lines("n.tsv", map("\t".join, [*CLEAN, *NOISE.values()]))
    write_lines("test.en", ["good morning"])


def test_clean_gives_each_kind_of_noise_its_reason(capsys):
    run("clean -train_src n.tsv -test_src test.en -output c.en -output_tgt c.de -rejected r.jsonl")
    rejected = list(map(json.loads, read_lines("r.jsonl")))
    assert {row["reason"]: (row["src"], row["tgt"]) for row in rejected} == NOISE
    assert list(zip(read_lines("c.en"), read_lines("c.de"), strict=True)) == CLEAN
    report = capsys.readouterr().out
    assert "Kept 102 of 112 pairs." in report
    assert (
        "Dropped 1 (0.9%) with other numbers\n  n.tsv:107: 'It has 4729 pages' → 'Es hat 472 Seiten'"
        in report
    )


def test_the_filters_are_transforms_that_leave_validation_alone():
    write_lines("v.tsv", ["Good morning\tMorgen", *["a 100\tb 200"] * 2])
    filters = "-transforms filteroverlap filterduplicates filternumbers"
    log = run(f"preprocess -train_src n.tsv -valid_src v.tsv {filters} -save_data d")
    assert "train: dropped 1 with a source of the validation or test set" in log
    assert (len((data := open_prepared("d")).train), len(data.valid)) == (108, 3)
    block = "{a: {path_src: n.tsv, transforms: [filternumbers]}, b: {path_src: n.tsv}}"
    log = run(f"train -data '{block}' -rnn_size 8 -word_vec_size 8 -train_steps 1 -num_workers 0")
    assert "a: dropped 1 with other numbers" in log
    assert "b: dropped 1 with other numbers" not in log


def test_clean_keeps_line_breaks_in_json_and_refuses_what_it_cannot_do():
    write_lines("t.csv", ["src,tgt", '"a\nb",c\td'])
    command = "clean -train_src t.csv -transforms filtercopies -output"
    run(f"{command} out.jsonl")
    run(f"{command} out.tsv")
    assert (read_lines("out.jsonl"), read_lines("out.tsv")) == (
        ['{"src": "a\\nb", "tgt": "c\\td"}'],
        ["a b\tc d"],
    )
    assert "would overwrite the -train_src file" in refused(f"{command} out.tsv -rejected t.csv")
    assert "clean writes .tsv, .jsonl" in refused(f"{command} out.po")
    assert "works on tokens" in refused("clean -train_src t.csv -transforms tokendrop")


def test_a_word_and_its_translation_become_a_placeholder():
    things = {"cat": "Katze", "house": "Haus", "apple": "Apfel", "Paris": "Paris", "{cat}": "{Katze}"}
    places = {"here": "hier", "there": "dort", "today": "heute", "again": "wieder", "often": "oft"}
    pairs = [
        (f"{n} {a} {b}.", f"{places[b]} {n} {things[a]}.") for n in range(9) for a in things for b in places
    ]
    write_lines("t.tsv", map("\t".join, pairs))
    log = run("clean -train_src t.tsv -transforms addplaceholders -placeholder_share 0.5 -output out.tsv")
    changed = [
        (old, new)
        for old, line in zip(pairs, read_lines("out.tsv"), strict=True)
        if (new := tuple(line.split("\t"))) != old
    ]
    assert 0.3 < len(changed) / len(pairs) < 0.6
    assert f"changes {len(changed) / len(pairs):.0%} of the pairs" in log
    for (src, tgt), new in changed:
        assert new in [
            (src.replace(f" {a}", " %s"), tgt.replace(b, "%s"))
            for a, b in (things | places).items()
            if a.isalpha()
        ]
    write_lines("few.tsv", ["A cat\tEine Katze"])
    assert "has no effect" in run("clean -train_src few.tsv -transforms addplaceholders")


def test_a_model_records_the_placeholder_that_it_was_taught_and_validates_without_it():
    write_lines("t.tsv", map("\t".join, CLEAN[:100]))
    options = "-train_src t.tsv -valid_size 20 -transforms addplaceholders -placeholder_share 0.5"
    run(f"preprocess {options} -num_threads 2 -save_data d")
    valid = open_prepared("d").valid
    assert {(valid.text("src", own), valid.text("tgt", own)) for own in range(len(valid))} < set(CLEAN)
    run(f"train {options} -rnn_size 8 -word_vec_size 8 -train_steps 1 -save_model m")
    assert Checkpoint.open("m_step_1.pt").traits["placeholders"] == ["%s"]


def test_the_set_of_hashes_agrees_with_pythons():
    rng, hashes, plain = random.Random(0), _Hashes(), set()
    for value in rng.choices([rng.getrandbits(64) | 1 << 63 for _ in range(4000)], k=8000):
        assert (value in hashes, value + 1 in hashes) == (value in plain, False)
        hashes.add(value)
        plain.add(value)


def test_unknown_words_are_no_evidence():
    assert WordAssociation(CLEAN).log_odds("Zebras graze", "Regen fällt") == 0
    assert WordAssociation([]).log_odds(*CLEAN[0]) == 0


def test_the_noise_tool_keeps_every_pair_and_adds_its_share():
    write_lines("c.tsv", map("\t".join, CLEAN[:49]))
    subprocess.run([sys.executable, ROOT / "tools/add_noise.py", "n", "--src", "c.tsv"], check=True)
    rows = list(zip(*(read_lines(Path(f"n.{name}")) for name in ("src", "tgt", "kinds")), strict=True))
    assert sorted(row[:2] for row in rows if row[2] == "clean") == sorted(CLEAN[:49])
    assert sorted(Counter(row[2] for row in rows).values()) == [3] * 7 + [49]
