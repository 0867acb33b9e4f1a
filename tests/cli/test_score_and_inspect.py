"""`onmtlite score` and `onmtlite inspect`."""

import json
import random
import subprocess
import sys

import pytest
import sacrebleu
import yaml

from onmtlite.checkpoint.format import Checkpoint
from tests.helpers import ROOT, made_up_sentences, refused, run, write_lines


@pytest.fixture
def printed(capsys):
    def of(command):
        capsys.readouterr()
        run(command)
        return capsys.readouterr().out

    return of


def spoilt(lines, share, seed):
    rng = random.Random(seed)
    return [" ".join("x" if rng.random() < share else word for word in line.split()) for line in lines]


@pytest.fixture
def files():
    truth = [f"{a} {b}" for a, b in zip(made_up_sentences(60), made_up_sentences(60, 1), strict=True)]
    shares = {"ref1": 0, "ref2": 0.1, "good": 0.2, "twin": 0.2, "poor": 0.5}
    texts = {name: spoilt(truth, share, name) for name, share in shares.items()}
    for name, lines in texts.items():
        write_lines(name, lines)
    return texts


def test_several_references_score_as_in_sacrebleu(files, printed):
    report = json.loads(printed("score good -ref ref1 ref2 -metrics bleu chrf ter -format json"))
    scorers = sacrebleu.corpus_bleu, sacrebleu.corpus_chrf, sacrebleu.corpus_ter
    expected = [scorer(files["good"], [files["ref1"], files["ref2"]]).score for scorer in scorers]
    assert [score["value"] for score in report["scores"]] == pytest.approx(expected)
    assert "nrefs:2" in report["scores"][0]["method"]


def test_rouge_and_error_rates_take_each_lines_nearest_reference(printed):
    write_lines("out", ["a b", "c d"])
    write_lines("one", ["a b", "x y z"])
    write_lines("two", ["q r", "c e"])
    lines = printed("score -hyp out -ref one two -metrics ROUGE WER").splitlines()
    assert [line.partition(" (")[0] for line in lines] == [
        "ROUGE-1 = 75.00",
        "ROUGE-2 = 50.00",
        "ROUGE-L = 75.00",
        "WER = 25.00",
        "CER = 16.67",
        "Line error = 50.00",
    ]


def test_the_paired_bootstrap_is_sacrebleus(files, printed):
    def compared(baseline):
        (score,) = json.loads(
            printed(f"score good -baseline {baseline} -ref ref1 -metrics BLEU -format json")
        )["scores"]
        return score

    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        "ref1",
        "-i",
        "twin",
        "good",
        "--paired-bs",
        "-f",
        "json",
        "-q",
    ]
    theirs, ours = json.loads(subprocess.check_output(command))[1]["BLEU"], compared("twin")
    assert [ours["value"], ours["interval"], ours["p_value"]] == pytest.approx(
        [theirs["score"], theirs["ci"], theirs["p_value"]]
    )
    assert (compared("poor")["p_value"] < 0.01, compared("good")["p_value"]) == (True, 1)
    assert ", significant at 0.05" in printed("score good -baseline poor -ref ref1")


def test_what_cannot_be_scored(files):
    write_lines("short", ["a"])
    write_lines("empty", [])
    assert "60 lines but short has 1" in refused("score good -ref ref1 short")
    write_lines("blank", [" "])
    assert "blank has only blank lines" in refused("score short -ref blank -metrics WER")
    assert "no lines" in refused("score empty -ref empty")
    assert "BLEU, chrF and TER only" in refused("score good -ref ref1 -baseline poor -metrics ROUGE")


def test_inspect_tells_how_a_checkpoint_was_made(toy, half_trained, printed):
    report = json.loads(printed(f"inspect {toy}/m -format json"))
    assert report == yaml.safe_load(printed(f"inspect -model {half_trained}"))
    model = Checkpoint.open(str(half_trained)).restore_model()
    assert report["parameters"]["total"] == sum(weight.numel() for weight in model.parameters())
    assert (report["step"], report["source"]["vocabulary_size"], report["shared_vocabulary"]) == (
        60,
        12,
        True,
    )
    assert (report["architecture"]["heads"], report["optimizer"]["optim"]) == (4, "muon")
    assert (report["given_options"]["data"], report["given_options"]["seed"]) == ("data", 1)
    assert report["best_saved"]["step"] == 60


def test_inspect_lists_validations_and_reads_other_kinds(toy, printed):
    run(f"train -data {toy}/data -rnn_size 8 -word_vec_size 8 -train_steps 4 -valid_steps 2")
    assert [each["step"] for each in yaml.safe_load(printed("inspect model"))["validations"]] == [2, 4]
    fixtures = ROOT / "tests/fixtures"
    for path, kind in {
        toy / "data.vocab.pt": "vocabulary",
        fixtures / "format_1/rnn.pt": "checkpoint",
        fixtures / "opennmt/3.5.1-features.pt": "checkpoint of OpenNMT-py",
    }.items():
        assert yaml.safe_load(printed(f"inspect {path}"))["kind"] == kind
    assert "not an onmtlite file" in refused(f"inspect {toy}/test.src")
