"""`onmtlite compare`, and the scores that came with it."""

import json
import re
from pathlib import Path

import pytest
import sacrebleu
from lxml import html

from tests.helpers import made_up_sentences, read_lines, refused, run, write_lines, write_reversal

MARKUP = '</td><script>alert(1)</script><img src="x"> &amp;'


def row(table, name):
    return re.split(
        r"  +", next(line for line in table.splitlines() if line.startswith(f"  {name} ")).strip()
    )[1:]


def test_outputs_get_the_scores_and_p_values_of_score(capsys):
    write_lines("ref", references := made_up_sentences(30))
    write_lines("old", (line.rpartition(" ")[0] for line in references))
    write_lines("<new>", [*references[:7], MARKUP, *references[8:]])
    run("score <new> -baseline old -ref ref -metrics chrF++ -format json")
    (expected,) = json.loads(capsys.readouterr().out)["scores"]
    assert expected["value"] == pytest.approx(
        sacrebleu.corpus_chrf(read_lines("<new>"), [references], word_order=2).score
    )
    run("compare old <new> old -ref ref -metrics chrF++ WER -output r.html -worst 1")
    table, old = capsys.readouterr().out, f"{expected['baseline']:.2f}"
    new = f"{expected['value']:.2f} (p = {expected['p_value']:.3f}) *"
    assert row(table, "chrF++") == [old, new, f"{old} (p = 1.000)"]
    assert row(table, "WER")[0] == "25.00"
    page = html.parse("r.html")
    assert not page.xpath("//script | //img | //*[@src or @href]")
    worst = page.xpath("//details[summary = '<new>']//th | //details[summary = '<new>']//td[1]")
    assert [cell.text for cell in worst[:3] + worst[5:7]] == [
        "Line 8",
        "reference",
        references[7],
        "<new>",
        MARKUP,
    ]


def test_runs_are_compared_by_options_curves_and_translations(capsys):
    write_reversal("a", 8)
    train = (
        "train -train_src a.src -train_tgt a.tgt -valid_src a.src -valid_tgt a.tgt -word_vec_size 8 -seed 1"
    )
    run(f"{train} -rnn_size 8 -train_steps 3 -valid_steps 1 -save_model one -tensorboard")
    assert next(Path("runs/onmt").iterdir()).name.startswith("one_")
    log = run(f"{train} -rnn_size 8 -train_steps 2 -valid_steps 1 -save_model two -learning_rate 0.5")
    run("translate -model two -src a.src")
    capsys.readouterr()
    run("compare one two pred.txt -src a.src -ref a.tgt -metrics WER -output r.html")
    table = capsys.readouterr().out
    assert row(table, "-learning_rate") == ["1", "0.5", "-"]
    assert not re.search("-(seed|save_model|hidden_size)", table)
    perplexity = float(re.findall("Validation perplexity: (.*)", log)[-1])
    assert float(row(table, "valid ppl")[1]) == pytest.approx(perplexity, abs=0.006)
    curves = html.parse("r.html").xpath("//figure[1]//polyline/@points")
    assert [len(points.split()) for points in curves] == [3, 2, 0]
    assert "needs the sources to translate as -src" in refused("compare one -ref a.tgt")
    assert "to score it as a file of outputs, give -ref" in refused("compare one pred.txt")
    assert "There is no file three" in refused("compare one three")
    assert "would overwrite" in refused("compare pred.txt -ref a.tgt -output pred.txt")


def test_a_run_is_scored_on_what_translate_writes(toy, half_trained, capsys):
    run(f"translate -model {half_trained} -src {toy}/test.src")
    capsys.readouterr()
    run(f"compare pred.txt {half_trained} -src {toy}/test.src -ref {toy}/test.tgt -metrics chrF")
    written, translated = row(capsys.readouterr().out, "chrF")
    assert float(written) > 10
    assert translated == f"{written} (p = 1.000)"


def test_the_normalised_wer_ignores_case_and_punctuation_alone(capsys):
    write_lines("ref", ["Don’t go, Dr. Maß!", "well-known ５ €"])
    write_lines("hyp", ["don't go dr mass", "well known 5 $"])
    run("score hyp -ref ref -metrics nWER")
    assert capsys.readouterr().out.startswith("nWER = 12.50 (")
