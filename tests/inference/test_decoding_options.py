import math
import re
from pathlib import Path

import pytest
from PIL import Image

from onmtlite.scoring.metrics import error_rates
from tests.helpers import QUICK_LEARNING, SMALL_TRANSFORMER, read_lines, refused, run, write_lines

SIZES = "-layers 1 -hidden_size 32 -word_vec_size 32 -dropout 0 -param_init 0"
MODELS = {
    "transformer": f"{SMALL_TRANSFORMER} -coverage_attn",
    "feed": f"{SIZES} -encoder_type brnn -coverage_attn -copy_attn",
    "standard": f"{SIZES} -encoder_type brnn -input_feed 0",
    "cnn": f"{SIZES} -encoder_type cnn -decoder_type cnn -position_encoding",
}


@pytest.fixture(scope="module")
def models(toy):
    for name, flags in MODELS.items():
        files = f"-data {toy}/data -save_model {toy}/{name}"
        run(f"train {files} -seed 1 {flags} {QUICK_LEARNING} -train_steps 80")
    return {name: f"{toy}/{name}_step_80.pt" for name in MODELS}


def gold_scores(log):
    return [float(score) for score in re.findall(r"GOLD SCORE: (\S+)", log)]


@pytest.mark.parametrize("name", [*MODELS, "ensemble"])
@pytest.mark.parametrize(
    "search",
    [
        "-coverage_penalty wu -beta 0.3",
        "-coverage_penalty summary -beta 1 -stepwise_penalty -block_ngram_repeat 2 -ignore_when_blocking a",
        "-random_sampling_topp 0.9 -seed 3",
    ],
)
def test_attention_options_work_together_with_every_decoder_and_any_batch(toy, models, name, search):
    write_lines("in", [*read_lines(toy / "test.src")[:6], "", "new a new"])
    flags = f"{search} -n_best 2 -replace_unk -report_align -attn_debug -with_score -max_length 12"
    model, results = models.get(name) or " ".join(models.values()), []
    for size in (1, 30):
        run(f"translate -model {model} -src in {flags} -batch_size {size}")
        results.append([line.split("\t") for line in read_lines("pred.txt")])
    for (line, score), (batched_line, batched_score) in zip(*results, strict=True):
        text, _, links = line.partition(" ||| ")
        assert (line, float(score)) == (batched_line, pytest.approx(float(batched_score), abs=1e-3))
        assert math.isfinite(float(score))
        assert sorted(int(link.split("-")[1]) for link in links.split()) == list(range(len(text.split())))


def test_an_ensemble_averages_its_different_members(models):
    write_lines("in", ["a b c"])
    write_lines("nothing", [""])
    translate, pair = "translate -src in -tgt nothing -verbose -model", [models["cnn"], models["feed"]]
    (first,), (second,) = (gold_scores(run(f"{translate} {model}")) for model in pair)
    assert gold_scores(run(f"{translate} {' '.join(pair)}")) == pytest.approx(
        [(first + second) / 2], abs=1e-3
    )
    mean = math.log((math.exp(first) + math.exp(second)) / 2)
    assert gold_scores(run(f"{translate} {' '.join(pair)} -avg_raw_probs")) == pytest.approx([mean], abs=1e-3)


@pytest.mark.parametrize(
    "search", ["-n_best 12", "-n_best 3 -random_sampling_topk -1 -random_sampling_temp 9 -seed 1"]
)
def test_a_member_that_cannot_copy_adds_no_words_of_its_own(models, search):
    write_lines("in", ["a zz", "a b c d qq a b c d a"])
    translate = (
        f"translate -model {models['feed']} {models['cnn']} -avg_raw_probs -src in -max_length 4 {search}"
    )
    run(f"{translate} -batch_size 1 -output alone")
    run(translate)
    assert read_lines("pred.txt") == read_lines("alone")
    assert "sampling" in search or len(set(read_lines("alone")[:12])) == 12


def test_targets_too_long_for_ctc_are_reported_in_training_and_in_translation():
    write_lines("src", ["a b"])
    write_lines("tgt", ["w x y z"])
    run("preprocess -train_src src -train_tgt tgt -save_data d")
    log = run(f"train -data d -seed 1 {SIZES} {QUICK_LEARNING} -train_steps 40 -lambda_ctc 1")
    assert log.count("CTC cannot spell them") == 1
    assert "1 of 1 outputs are as long as CTC can spell" in run("translate -model model_step_40.pt -src src")
    assert "WARNING" not in run("translate -model model_step_40.pt -src src -ctc_weight 0")
    assert read_lines("pred.txt") == ["w x y z"]
    assert "on or off" in refused("train -data d -train_from model_step_40.pt -lambda_ctc 0")


def test_an_ensemble_of_different_vocabularies_is_refused(models):
    write_lines("text", ["a b"])
    run("preprocess -train_src text -train_tgt text -save_data d")
    run("train -data d -rnn_size 4 -train_steps 1")
    message = refused(f"translate -model model_step_1.pt {models['cnn']} -src text")
    assert f"model_step_1.pt and {models['cnn']} differ on the src side: vocabularies of 6 and 12" in message


def test_replace_unk_takes_the_attended_word_or_its_entry():
    write_lines("src", [f"say w{n} now" for n in range(64)])
    write_lines("tgt", [f"x{n} !" for n in range(64)])
    write_lines("align", ["1-0"] * 64)
    floors = "-src_words_min_frequency 2 -tgt_words_min_frequency 2"
    run(f"preprocess -train_src src -train_tgt tgt -train_align align -save_data d {floors}")
    run(f"train -data d -seed 1 {SIZES} -encoder_type brnn {QUICK_LEARNING} -train_steps 40 -lambda_align 1")
    write_lines("in", ["say $Bär$ now", "say cat now"])
    Path("table").write_bytes("\ufeffcat ||| die Katze\r\n\r\n".encode())
    translate = "translate -model model_step_40.pt -src in -replace_unk -phrase_table table"
    log = run(f"{translate} -attn_debug -plot_attention plots")
    assert read_lines("pred.txt") == ["$Bär$ !", "die Katze !"]
    assert re.search(r"say +\$Bär\$ +now\n +\$Bär\$ +0\.\d{7} \*[01]\.\d{7} +0\.\d{7}\n", log)
    assert len(Image.open("plots/1.png").getcolors(1 << 20)) > 10
    run(f"{translate} -report_align")
    assert re.fullmatch(r"die Katze ! \|\|\| (0-2 )?1-0 1-1( [12]-2)?", read_lines("pred.txt")[1])
    write_lines("table", ["cat|||Katze", "dog\tHund"])
    assert "table:2: expected one source token" in refused(translate)


@pytest.mark.parametrize("name", ["transformer", "feed"])
def test_prefixes_come_out_as_typed(models, name):
    write_lines("in", ["a b c", "a b c", "a new c"])
    write_lines("prefixes", ["h h", "", "new word"])
    run(f"translate -model {models[name]} -src in -tgt prefixes -tgt_prefix")
    assert [line[:3] for line in read_lines("pred.txt")[:2]] == ["h h", "c b"]
    assert read_lines("pred.txt")[2].startswith("new word")


def test_options_that_need_attention_are_refused_without_it(toy):
    run(f"train -data {toy}/data -rnn_size 4 -global_attention none -train_steps 1")
    for flags in (
        "-replace_unk",
        "-report_align",
        "-attn_debug",
        "-plot_attention p",
        "-coverage_penalty wu -beta 1",
    ):
        message = refused(f"translate -model model_step_1.pt -src {toy}/test.src {flags}")
        assert f"{flags.split()[0]} needs attention" in message


def test_idle_search_options_are_reported(toy, half_trained):
    flags = "-beta 1 -random_sampling_temp 2 -avg_raw_probs -ctc_weight 0.5 -src_dir x"
    log = run(f"translate -model {half_trained} -src {toy}/test.src {flags}")
    assert "no effect: -beta, -random_sampling_temp, -avg_raw_probs, -ctc_weight, -src_dir." in log


def test_error_rates():
    scores = error_rates(["ab cd", "ab", "ab", "x"], [["ab  cd ", "ab ce", "ab", ""]], "abbc")
    rates = {score.name: score.value for score in scores}
    assert rates == pytest.approx({"WER": 40, "CER": 100 * 4 / 12, "Line error": 50, "Source error": 100 / 3})
