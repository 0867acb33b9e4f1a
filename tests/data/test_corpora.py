"""The order in which a `data:` block's lines reach training."""

import gzip
import multiprocessing
import time
from collections import Counter
from contextlib import closing
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmtlite.data.aligned import TextOptions
from onmtlite.data.corpora import index, mixture
from onmtlite.data.corpora.index import IndexedCorpus
from onmtlite.data.corpora.pipeline import Pipeline, PipelineOptions
from onmtlite.data.loader import BatchOptions, TrainingBatches
from onmtlite.data.opening import open_training_data
from onmtlite.data.subword import SubwordLearningOptions, learn_subword_model
from onmtlite.data.workers import Workers
from onmtlite.errors import UserError
from onmtlite.io.files import read_lines
from onmtlite.options import Config
from onmtlite.options.corpora import CorpusOptions
from tests.helpers import made_up_sentences, write_lines

TWO = "{big: {path_src: big, path_tgt: big}, small: {path_src: small, path_tgt: small, weight: 3}}"
JOINERS = "{mode: aggressive, joiner_annotate: true}"


@pytest.fixture(autouse=True)
def _small_pools(monkeypatch):
    monkeypatch.setattr(mixture, "POOL_LINES", 300)
    monkeypatch.setattr(mixture, "JOB_BLOCKS", 2)
    write_lines("big", (f"b{n} {line}" for n, line in enumerate(made_up_sentences(900))))
    write_lines("small", (f"s{n} {line}" for n, line in enumerate(made_up_sentences(100))))
    write_lines("vocab", ["ka", "lo", "mi"])


def batches(data=TWO, seed=1, is_weighted=True, **options):
    settings = Config({"data": data, "src_vocab": "vocab", "share_vocab": True, "num_workers": 0} | options)
    corpora = open_training_data(settings, is_weighted=is_weighted)
    return TrainingBatches(corpora.train, BatchOptions(batch_size=50), seed)


def places(stream):
    return [batch.place(n) for batch in stream for n in range(len(batch))]


def pieces(stream):
    return [batch.dataset[number].words for batch in stream for number in batch.numbers]


@given(
    st.lists(st.text("aä \u2028\r\x85", max_size=3), min_size=1, max_size=100),
    st.booleans(),
    st.integers(20, 99),
)
def test_the_index_finds_the_lines_of_the_plain_reader(lines, ends_in_newline, part_size):
    Path("text").write_bytes(("\ufeff" + "\n".join(lines) + "\n" * ends_in_newline).encode())
    text = TextOptions().file("text")
    pipeline = Pipeline("c", CorpusOptions(path_src="text"), PipelineOptions(), (text, text))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "MAX_LINE_BYTES", part_size)
        try:
            expected = list(enumerate(read_lines("text"), 1))
        except UserError:
            with pytest.raises(UserError, match="lines end in CR alone"):
                IndexedCorpus(pipeline)
            return
        corpus = IndexedCorpus(pipeline)
    rows = sorted(row for block in corpus.shuffled([1], corpus.lines, 2 * corpus.lines) for row in block)
    assert [(n, line) for n, (line, _) in rows] == expected


def test_a_pass_holds_every_line_once_and_each_pool_draws_on_the_whole_file():
    stream = batches(is_weighted=False)
    first, second = places(stream.rest_of_epoch()), places(stream.rest_of_epoch())
    everything = [f"{name}:{n + 1}" for name, count in (("big", 900), ("small", 100)) for n in range(count)]
    assert sorted(first) == sorted(second) == sorted(everything)
    assert first != second
    early = [int(place[4:]) for place in first[:250] if place.startswith("big")]
    assert max(early) - min(early) > 500


def test_corpora_are_mixed_by_weight_and_no_line_is_favoured():
    stream = batches()
    counts = Counter(place for _ in range(4) for place in places(stream.rest_of_epoch()))
    assert sum(n for place, n in counts.items() if place.startswith("big")) == 1000
    assert {n for place, n in counts.items() if place.startswith("small")} == {30}
    assert Counter(n for place, n in counts.items() if place.startswith("big")) == {1: 800, 2: 100}


def test_a_compressed_corpus_gives_the_same_lines():
    Path("big.gz").write_bytes(gzip.compress(Path("big").read_bytes()))
    packed = batches(TWO.replace(": big", ": big.gz"))
    assert pieces(packed.rest_of_epoch()) == pieces(batches().rest_of_epoch())


@pytest.mark.parametrize(
    ("options", "workers"),
    [
        ({"transforms": ["sentencepiece", "switchout", "tokendrop"], "src_subword_model": "pieces"}, 2),
        ({"transforms": ["bpe", "tokenmask"], "src_subword_model": "codes"}, 0),
        (
            {
                "transforms": ["onmt_tokenize"],
                "src_subword_model": "codes",
                "src_subword_type": "bpe",
                "src_onmttok_kwargs": JOINERS,
            },
            0,
        ),
    ],
)
def test_noise_and_order_resume_exactly_with_any_number_of_workers(options, workers):
    write_lines("codes", ["#version: 0.2", "k a", "l o", "m i", "s t"])
    learning = SubwordLearningOptions(subword_vocab_size=60)
    Path("pieces").write_bytes(learn_subword_model(read_lines("big"), "unigram", learning))
    options = options | {"src_subword_nbest": -1, "src_subword_alpha": 0.3}
    stopped = batches(is_weighted=False, **options)
    stream = stopped.forever()
    first_pass = pieces(islice(stream, 20))
    list(islice(stream, 7))
    with closing(batches(seed=2, is_weighted=False, num_workers=workers, **options)) as resumed:
        assert resumed.resume(stopped.describe())
        later = pieces(islice(stream, 20))
        assert pieces(islice(resumed.forever(), 20)) == later
    assert len({*map(tuple, later)} - {*map(tuple, first_pass)}) > 300  # each pass has new noise


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"a\nb\xff\n", "small:2: the line is not UTF-8"),
        ("a\n".encode("utf-16-le"), "small:1: holds a NUL"),
        (b"a\n" + b"x" * (1 << 21), "small:2: the line is longer"),
        (b"", "small is empty"),
    ],
    ids=["latin", "utf16", "long", "empty"],
)
def test_a_bad_file_is_refused_before_training(content, problem):
    Path("small").write_bytes(content)
    with pytest.raises(UserError, match=problem):
        batches()


def test_files_of_unequal_length_are_refused():
    with pytest.raises(UserError, match="big has 900 lines but small has 100"):
        batches("{a: {path_src: big, path_tgt: small}}")


def test_a_file_that_changes_during_training_is_noticed():
    stream = batches().forever()
    next(stream)
    write_lines("big", ["a"])
    with pytest.raises(UserError, match="big was changed"):
        list(islice(stream, 30))


def test_training_goes_on_when_its_workers_are_killed():
    expected = pieces(islice(batches().forever(), 40))
    with closing(batches(num_workers=2)) as source:
        stream = source.forever()
        found = pieces(islice(stream, 1))
        while len(workers := multiprocessing.active_children()) < 2:
            time.sleep(0.01)
        for worker in workers:
            worker.kill()
        assert found + pieces(islice(stream, 39)) == expected
    assert not multiprocessing.active_children()


def test_a_worker_returns_results_and_raises_errors():
    with Workers(1, int) as workers:
        assert workers.submit("12").result() == 12
        with pytest.raises(ValueError, match="twelve"):
            workers.submit("twelve").result()
