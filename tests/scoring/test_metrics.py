"""Scores in scripts without spaces, with meaningful spaces, and against lists of references."""

import json
from pathlib import Path

import pytest
import sacrebleu

from onmtlite.scoring import tokenizers
from onmtlite.scoring.metrics import corpus_score, error_rates
from onmtlite.scoring.tokenizers import BleuOptions
from tests.helpers import refused, run, write_lines

CHINESE = ["一只黑色的狗在草地上奔跑。", "两个孩子在公园里踢足球。"]
NEARLY = ["一只白色的狗在草地上奔跑。", "两个孩子在公园里打篮球。"]


def scores(capsys, flags):
    log = run(f"score {flags} -format json")
    return {score["name"]: score["value"] for score in json.loads(capsys.readouterr().out)["scores"]}, log


def test_chinese_is_scored_by_its_own_tokenizer(capsys):
    write_lines("ref", CHINESE)
    write_lines("out", NEARLY)
    same, log = scores(capsys, "ref -ref ref -metrics BLEU TER WER")
    assert (same["BLEU"], same["TER"], same["WER"]) == (pytest.approx(100), 0, 0)
    assert log.count("The references are Chinese, so scores use the tokenizer zh") == 1
    near, _ = scores(capsys, "out -ref ref -metrics BLEU TER WER")
    assert near["BLEU"] == sacrebleu.corpus_bleu(NEARLY, [CHINESE], tokenize="zh").score
    assert near["TER"] == near["WER"] == pytest.approx(100 * 3 / 25)
    assert scores(capsys, "ref -ref ref -metrics BLEU -bleu_tokenize 13a")[0] == {"BLEU": 0}


def test_validation_scores_choose_the_tokenizer_too():
    assert corpus_score("BLEU", CHINESE, [CHINESE], BleuOptions()).value == pytest.approx(100)


@pytest.mark.parametrize(
    ("text", "with_extras", "without"),
    [
        ("Ein Hund läuft, 狗 auf Chinesisch.", "13a", "13a"),
        ("用 Python 打开文件", "zh", "zh"),
        ("黒い犬が草の上を走っています。", "ja-mecab", "char"),
        ("검은 개가 풀밭을 달린다.", "ko-mecab", "13a"),
        ("สุนัขสีดำวิ่งบนหญ้า", "char", "char"),
        ("12 345", "13a", "13a"),
    ],
)
def test_the_references_script_chooses_the_tokenizer(text, with_extras, without, monkeypatch):
    for is_installed, expected in ((True, with_extras), (False, without)):
        monkeypatch.setattr(tokenizers, "find_spec", lambda module, found=is_installed: found)
        assert BleuOptions().suited_to([[text]]).bleu_tokenize == expected


@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_a_plain_space_for_a_no_break_one_is_an_error(space):
    reference = f"Prix{space}: dix euros"
    assert [score.value for score in error_rates([reference], [[reference]])] == [0, 0, 0]
    wrong = [score.value for score in error_rates(["Prix : dix euros"], [[reference]])]
    assert wrong == pytest.approx([100 * 2 / 3, 100 / 16, 100])


def test_json_lines_give_each_line_its_own_number_of_references(capsys):
    outputs, references = ["a b c d", "e f g h"], [["x y", "a b c d", "a b"], ["e f q r"]]
    write_lines("out", outputs)
    write_lines("refs.jsonl", map(json.dumps, references))
    found, _ = scores(capsys, "out -ref refs.jsonl -metrics ROUGE BLEU")
    assert (found["ROUGE-1"], found["ROUGE-2"]) == pytest.approx((75, 100 * (1 + 1 / 3) / 2))
    streams = [["x y", "e f q r"], ["a b c d", None], ["a b", None]]
    assert found["BLEU"] == sacrebleu.corpus_bleu(outputs, streams).score
    Path("refs.txt").write_bytes(Path("refs.jsonl").read_bytes())
    assert "looks like JSON Lines" in scores(capsys, "out -ref refs.txt")[1]
    write_lines("refs.jsonl", ['["a"]', "a b"])
    assert "refs.jsonl:2: expected a JSON list" in refused("score out -ref refs.jsonl")


def test_rouge_can_compare_stems(capsys):
    write_lines("out", ["training models"])
    write_lines("ref", ["trained model"])
    assert scores(capsys, "out -ref ref -metrics ROUGE")[0]["ROUGE-1"] == 0
    assert scores(capsys, "out -ref ref -metrics ROUGE -rouge_stem")[0]["ROUGE-1"] == 100
