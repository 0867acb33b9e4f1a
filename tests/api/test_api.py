"""The Python API."""

import logging
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import onmtlite
from onmtlite import Translator, UserError
from onmtlite.checkpoint.format import Checkpoint
from onmtlite.training.report import Reporter
from tests.helpers import (
    ROOT,
    SMALL_TRANSFORMER,
    made_up_sentences,
    read_lines,
    run,
    write_lines,
    write_reversal,
)
from tests.inference.checkpoints import translate
from tests.media import write_media

SMALL = {"hidden_size": 8, "word_vec_size": 8, "layers": 1}


@pytest.fixture(scope="module")
def translator(half_trained):
    return Translator.load(half_trained)


def run_script(text):
    Path("script.py").write_text(text)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "script.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_readmes_example():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for name, count in {"a.en": 300, "a.de": 300, "v.en": 5, "v.de": 5}.items():
        write_lines(name, made_up_sentences(count))
    printed = run_script(example.replace("train_minutes=10", "train_minutes=0.01")).stdout.splitlines()
    assert len(printed) == 3
    assert all(float(line.split()[0]) < 0 for line in printed)


def test_a_script_needs_no_main_guard_for_workers_and_its_logging_is_left_alone():
    write_lines("text", made_up_sentences(30000))
    done = run_script(
        "import logging, onmtlite\n"
        "print('once')\n"
        "data = onmtlite.preprocess(train_src='text', train_tgt='text', save_data='d', num_threads=2)\n"
        f"print(onmtlite.train(data=data, train_steps=1, world_size=2, **{SMALL}))\n"
        "ours = logging.getLogger('onmtlite')\n"
        "print(logging.root.handlers, ours.handlers, ours.level, ours.propagate)\n"
    )
    assert (done.stdout, done.stderr) == ("once\nmodel_step_1.pt\n[] [] 0 True\n", "")


def test_keywords_train_the_model_that_flags_do(toy):
    Path("c.yaml").write_text(
        "seed: 5\nbeam_size: 2\ntrain: {train_steps: 9}\ntranslate: {n_best: 2, src: x}"
    )
    run(
        f"train -config c.yaml -data {toy}/data -rnn_size 8 -word_vec_size 8 -layers 1 -train_steps 2 -bridge"
    )
    before = torch.get_rng_state()
    options = {
        "data": toy / "data",
        "train_steps": torch.tensor(2),
        "bridge": True,
        "train_from": None,
        "gpu_ranks": [],
    }
    with torch.inference_mode():
        path = onmtlite.train("c.yaml", save_model=Path("api"), **options, **SMALL)
    assert path == "api_step_2.pt"
    assert torch.get_rng_state().equal(before)
    weights = [Checkpoint.open(name).tensors("model.") for name in (path, "model_step_2.pt")]
    torch.testing.assert_close(*weights, rtol=1e-5, atol=1e-6)
    assert len(Translator.load("api", "c.yaml").translate(["a"], max_length=2)[0].hypotheses) == 2


def test_corpora_may_be_a_mapping(toy):
    write_lines("vocab", "abcdefgh")
    data = {"toy": {"path_src": toy / "train.src", "path_tgt": toy / "train.tgt", "weight": np.int64(2)}}
    options = {"src_vocab": "vocab", "share_vocab": True, "num_workers": 0, "train_steps": 1, **SMALL}
    assert Checkpoint.open(onmtlite.train(data=data, **options)).step == 1
    assert onmtlite.train(data=data, keep_checkpoint=0, **options) == ""


@pytest.mark.usefixtures("ctrl_c_works")
@pytest.mark.parametrize(
    ("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, onmtlite.Stopped)]
)
def test_an_interrupted_run_saves_and_raises(toy, monkeypatch, number, raised):
    monkeypatch.setattr(Reporter, "step", lambda *_: signal.raise_signal(number))
    handler = signal.getsignal(number)
    with pytest.raises(raised):
        onmtlite.train(data=toy / "data", train_steps=9, **SMALL)
    assert Checkpoint.open("model_step_1.pt").step == 1
    assert signal.getsignal(number) == handler


def test_translations_are_the_commands(toy, half_trained, translator):
    expected = translate(f"-model {half_trained} -src {toy}/test.src -n_best 2 -report_align -with_score")
    with open(toy / "test.src") as lines:
        translations = translator.translate(lines, n_best=2, report_align=True)
    written = [
        f"{each.text} ||| {' '.join(f'{i}-{j}' for i, j in each.alignment)}\t{each.score:.4f}"
        for translation in translations
        for each in translation.hypotheses
    ]
    assert written == expected
    best = translations[0].hypotheses[0]
    assert best.attention.shape == (len(best.tokens), len(translations[0].source_tokens))
    assert (translations[0].text, translations[0].score) == (best.text, best.score)


def test_a_calls_options_do_not_last(translator):
    assert translator.translate(["a b c"], prefixes=["h h"], max_length=2)[0].text == "h h"
    plain, empty = translator.translate(["a b c", " "])
    assert (len(plain.hypotheses), plain.hypotheses[0].alignment, len(plain.text.split()) > 2) == (
        1,
        None,
        True,
    )
    assert (empty.text, translator.translate([])) == ("", [])


def test_scores_of_given_pairs_are_those_of_search(toy, translator):
    sources = read_lines(toy / "test.src")
    best = [translation.hypotheses[0] for translation in translator.translate(sources)]
    scores = translator.score(sources, [each.text for each in best])
    assert scores == pytest.approx([each.log_prob for each in best], abs=1e-4)


def test_threads_share_a_translator(toy, half_trained):
    lines, translator = read_lines(toy / "test.src"), Translator.load(half_trained, batch_size=4)
    calls = [{}, {"beam_size": 1}, {"n_best": 3}, {"random_sampling_topk": 4, "seed": 1}] * 2

    def texts(options):
        return [each.text for each in translator.translate(lines, **options)]

    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(texts, calls)) == list(map(texts, calls))
        assert ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(1)


def test_media_are_paths_or_bytes():
    write_reversal("t", 3)
    write_media("t", "img")
    data = onmtlite.preprocess(data_type="img", train_src="t.src", train_tgt="t.tgt", save_data="d")
    run(f"train {SMALL_TRANSFORMER} -data {data} -train_steps 1 -conv_channels 4 4")
    file = Path("t 1.png")
    *same, other = Translator.load("model").score([file, str(file), file.read_bytes(), "t 2.png"], ["a"] * 4)
    assert same == pytest.approx(same[:1] * 3, abs=1e-6)
    assert other != same[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.translate("a b"), "as a list"),
        (lambda t: t.translate(["a", None]), "input:2: expected text"),
        (lambda t: t.translate([b"a"]), "expected text"),
        (lambda t: t.translate(["\ud800"]), "lone surrogate"),
        (lambda t: t.translate(["a"], beem_size=2), "Did you mean beam_size"),
        (lambda t: t.translate(["a"], beam_size=0), "greater than 0"),
        (lambda t: t.translate(["a"], engine="ctranslate2"), "cannot change once"),
        (lambda t: t.score(["a", "b"], ["a"]), "2 sources but 1 targets"),
        (lambda t: t.score([""], ["a"]), "source is empty"),
        (lambda t: Translator.load("absent.pt"), "Cannot read absent.pt"),
        (lambda t: Translator.load([]), "No checkpoint"),
        (lambda t: onmtlite.train(), "Missing -data"),
        (lambda t: onmtlite.train(data="d", save_config="c.yaml"), "for the command line"),
        (lambda t: onmtlite.preprocess(train_src="a", train_tgt="b", save_data="d"), "a: No such file"),
    ],
)
def test_mistakes_raise_our_error(translator, call, message):
    with pytest.raises(UserError, match=message):
        call(translator)


def test_what_only_a_command_does_is_reported(half_trained, caplog):
    with caplog.at_level(logging.WARNING):
        Translator.load(half_trained, log_file="log", output="out", beam_size=2)
    assert caplog.messages == [
        "With the other options as they are, these have no effect: -log_file, -output."
    ]
    assert not list(Path().iterdir())


def test_every_public_name_exists():
    assert all(getattr(onmtlite, name) for name in onmtlite.__all__)
    assert not hasattr(onmtlite, "translate")
