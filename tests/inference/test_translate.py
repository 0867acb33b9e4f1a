import gzip
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from rouge_score.rouge_scorer import RougeScorer

from onmtlite.data.lexicon import Side
from onmtlite.io import container
from onmtlite.scoring.metrics import rouge_scores
from onmtlite.vocab import SpecialIds
from tests.helpers import QUICK_LEARNING, SMALL_TRANSFORMER, read_lines, refused, run, write_lines
from tests.inference.checkpoints import random_checkpoint

EOS, UNK = SpecialIds().eos, SpecialIds().unk


@pytest.fixture
def translate(toy, half_trained):
    return f"translate -model {half_trained} -src {toy}/test.src"


def scored_lines():
    texts, scores = zip(*(line.split("\t") for line in read_lines("pred.txt")), strict=True)
    return texts, [float(score) for score in scores]


def with_bias(checkpoint, token, bias):
    arrays = container.read_arrays(checkpoint, "")
    arrays["model.generator.projection.bias"][token] = bias
    container.write("biased.pt", container.read_header(checkpoint), arrays)
    return "biased.pt"


@pytest.mark.parametrize("search", ["-beam_size 1", "-beam_size 4 -n_best 3", "-max_length_ratio 0.1"])
@pytest.mark.parametrize("kind", ["transformer", "rnn"])
def test_output_does_not_depend_on_the_batch(toy, half_trained, monkeypatch, search, kind):
    model = half_trained
    if kind == "rnn":
        run(f"train -data {toy}/data -seed 1 -rnn_size 16 -word_vec_size 8 {QUICK_LEARNING} -train_steps 40")
        model = "model_step_40.pt"
    write_lines("in.txt", [*read_lines(toy / "test.src")[:17], "a", " ".join("abc" * 15), ""])
    monkeypatch.setattr(Side, "read_ahead", 8)
    results = []
    for batches in ("-batch_size 1", "-batch_size 3", "-batch_size 20", "-batch_size 30 -batch_type tokens"):
        run(f"translate -model {model} -src in.txt -with_score -max_length 30 {search} {batches}")
        results.append(scored_lines())
    for texts, scores in results[1:]:
        assert texts == results[0][0]
        assert scores == pytest.approx(results[0][1], abs=2e-4)


def test_several_streams_give_the_results_of_one(translate):
    command = f"{translate} -batch_size 3 -n_best 2 -report_align"
    run(f"{command} -output one.txt")
    torch.set_num_threads(2)
    try:
        run(command)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert read_lines("pred.txt") == read_lines("one.txt")


@pytest.mark.parametrize("n_best", [1, 2])
def test_an_empty_line_gives_empty_outputs(translate, n_best):
    Path("in.txt").write_bytes(b"\xef\xbb\xbfa b\r\n\r\nc\rd\r\n \t\n")
    run(f"{translate} -src in.txt -tgt in.txt -n_best {n_best}")
    assert [bool(line) for line in read_lines("pred.txt")] == ([True] * n_best + [False] * n_best) * 2


@pytest.mark.parametrize("flags", ["-beam_size 5", "-max_length 1"])
def test_there_are_always_n_best_lines_for_each_input(translate, flags):
    assert "Widening the beam from 5 to -n_best 12" in run(f"{translate} -n_best 12 -with_score {flags}")
    _, scores = scored_lines()
    assert len(scores) == 40 * 12
    assert scores[:12] == sorted(scores[:12], reverse=True)


def test_cut_outputs_are_counted_with_their_lines_and_the_flag(translate, half_trained):
    write_lines("in.txt", ["a", "", "b c"])
    log = run(f"{translate} -model {with_bias(half_trained, EOS, -100)} -src in.txt -beam_size 1")
    assert "WARNING] 2 of 3 outputs were cut at -max_length 250 (lines 1, 3)" in log
    assert [len(line.split()) for line in read_lines("pred.txt")] == [250, 0, 250]


def test_empty_and_unknown_outputs_are_counted_with_the_flags_that_help(translate, half_trained):
    log = run(f"{translate} -model {with_bias(half_trained, EOS, 100)}")
    assert re.search(r"40 of 40 outputs are empty .* -min_length", log)
    log = run(f"{translate} -model {with_bias(half_trained, UNK, 100)} -max_length 3")
    assert re.search(r"40 of 40 outputs hold <unk> .* -ban_unk_token", log)
    assert "WARNING" not in run(translate)


def test_unknown_source_words_are_noticed(translate):
    write_lines("in.txt", ["A B c d"])
    assert "WARNING] 50% of the source tokens are unknown" in run(f"{translate} -src in.txt")


def test_a_checkpoint_alone_carries_its_subwords_and_casing():
    rng = random.Random(0)
    words = {"Cat": "katze", "Dog": "hund", "Bear": "bär"}
    sentences = [rng.choices(list(words), k=rng.randint(1, 3)) for _ in range(300)]
    Path("work").mkdir()
    write_lines("work/src", (f"{' '.join(sentence)}!" for sentence in sentences))
    write_lines("work/tgt", (f"{' '.join(map(words.get, sentence))}." for sentence in sentences))
    tokens = "-lower -subword bpe -subword_vocab_size 24"
    run(f"preprocess -train_src work/src -train_tgt work/tgt -save_data work/d {tokens}")
    run(f"train -data work/d -seed 1 {SMALL_TRANSFORMER} {QUICK_LEARNING} -train_steps 150")
    shutil.rmtree("work")
    write_lines("in.txt", ["BEAR cat!", "Dog!"])
    run("translate -model model_step_150.pt -src in.txt -output out.txt.gz")
    assert gzip.decompress(Path("out.txt.gz").read_bytes()).decode() == "bär katze.\nhund.\n"
    assert "-bleu_lowercase" in run("translate -model model_step_150.pt -src in.txt -tgt in.txt -report_bleu")


def test_verbose_and_the_gold_score_of_the_models_own_output(translate):
    write_lines("in.txt", ["a b c"])
    run(f"{translate} -src in.txt -length_penalty none -output own.txt")
    log = run(f"{translate} -src in.txt -tgt own.txt -length_penalty none -n_best 2 -verbose")
    (own,) = read_lines("own.txt")
    match = re.search(
        rf"SENT 1: \['a', 'b', 'c'\]\nPRED 1: {own}\nPRED SCORE: (\S+)\nGOLD 1: {own}\nGOLD SCORE: (\S+)\n"
        r"\nBEST HYP:\n\[\1\] \[.*\]\n\[-[\d.]+\] \[.*\]\n",
        log,
    )
    assert float(match[1]) == pytest.approx(float(match[2]), abs=2e-4)
    assert re.search(r"PRED AVG SCORE: -\d\.\d{4}, PRED PPL: \d+\.\d{4}", log)


@pytest.mark.parametrize(
    ("flags", "sacrebleu_flags"), [("", []), ("-bleu_tokenize none -bleu_lowercase", ["-tok", "none", "-lc"])]
)
def test_printed_bleu_and_chrf_equal_the_sacrebleu_commands(toy, translate, flags, sacrebleu_flags):
    write_lines("ref.txt", (f"{line.capitalize()}. " for line in read_lines(toy / "test.tgt")))
    log = run(f"{translate} -tgt ref.txt -report_bleu {flags}")
    command = ["-m", "sacrebleu", "ref.txt", "-i", "pred.txt", "-m", "bleu", "chrf", "-b", "-w", "2"]
    printed = subprocess.check_output([sys.executable, *command, *sacrebleu_flags], text=True)
    scores = re.findall(r">> (?:BLEU|chrF) = ([\d.]+) \(sacrebleu nrefs:1", log)
    assert scores == re.findall(r"[\d.]+", printed)
    assert 1 < float(scores[0]) < 99
    assert "|tok:" in log


def test_printed_rouge_equals_rouge_scores_own(toy, translate):
    log = run(f"{translate} -tgt {toy}/test.tgt -report_rouge")
    scorer = RougeScorer(["rouge1", "rouge2", "rougeL"])
    lines = [
        scorer.score(*pair) for pair in zip(read_lines(toy / "test.tgt"), read_lines("pred.txt"), strict=True)
    ]
    expected = [f"{100 * sum(line[kind].fmeasure for line in lines) / 40:.2f}" for kind in scorer.rouge_types]
    assert re.findall(r">> ROUGE-. = ([\d.]+)", log) == expected


@pytest.mark.parametrize(
    ("output", "reference"),
    [("Кошка спит", "кошка ест"), ("猫睡", "猫吃"), ("बिल्ली सोती", "बिल्ली खाती"), ("Bär, süß", "bär sauer")],
)
def test_rouge_works_in_any_script(output, reference):
    assert [score.value for score in rouge_scores([output], [[reference]])] == [50, 0, 50]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-report_bleu", "need the references as -tgt"),
        ("-report_rouge", "need the references as -tgt"),
        ("-tgt short.txt", "has 40 lines but short.txt has 1"),
        ("-src latin.txt", "latin.txt:2: the line is not UTF-8"),
        ("-src missing.txt", "Cannot read missing.txt"),
        ("-src - -tgt missing.txt", "Cannot read missing.txt"),
        ("-model missing.pt", "Cannot read missing.pt"),
        ("-src pred.txt", "would overwrite the -src file"),
        ("-min_length 9 -max_length 3", "above -max_length"),
        ("-gpu 99", "Leave out -gpu to use the CPU"),
    ],
)
def test_refusals_come_before_the_output_is_touched(translate, flags, message):
    write_lines("short.txt", ["a"])
    Path("latin.txt").write_bytes(b"a\n\xe4\n")
    write_lines("pred.txt", ["precious"])
    assert message in refused(f"{translate} {flags}")
    assert read_lines("pred.txt") == ["precious"]


def test_a_prefix_names_the_newest_checkpoint():
    for step in (9, 10):
        newest = random_checkpoint(step=step)
    write_lines("src", ["a b"])
    assert f"Translating with {newest}" in run("translate -model m -src src -max_length 2")
    assert "would overwrite" in refused(f"translate -model m -src src -output {newest}")
    assert "Cannot read other" in refused("translate -model other -src src")
