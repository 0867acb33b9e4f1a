from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmtlite.data.batching import BatchLimit
from onmtlite.data.corpora import mixture
from onmtlite.data.corpora.mixture import PreparedPools, WeightOptions
from onmtlite.data.loader import BatchOptions, TrainingBatches
from onmtlite.data.prepared import open_prepared


@given(
    st.lists(st.integers(1, 40)), st.integers(1, 100), st.sampled_from(["sents", "tokens"]), st.integers(1, 4)
)
def test_batches_hold_each_sequence_once_within_the_limit(lengths, size, unit, multiple):
    lengths = np.array(sorted(lengths))
    batches = BatchLimit(size, unit, multiple).cut(np.arange(len(lengths)), lengths)
    assert [number for batch in batches for number in batch] == list(range(len(lengths)))
    for batch in batches:
        assert len(batch) == 1 or len(batch) * (lengths[batch].max() if unit == "tokens" else 1) <= size
    assert all(len(batch) < multiple or len(batch) % multiple == 0 for batch in batches[:-1])


def test_token_batches_are_as_full_as_they_can_be():
    batches = BatchLimit(12, "tokens").cut(np.arange(8), np.array([2, 2, 3, 3, 4, 6, 6, 20]))
    assert [batch.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5], [6], [7]]


@pytest.fixture
def batches(toy, monkeypatch):
    monkeypatch.setattr(mixture, "POOL_EXAMPLES", 700)
    data = PreparedPools(open_prepared(f"{toy}/data").train, WeightOptions())
    return lambda seed=1: TrainingBatches(data, BatchOptions(batch_size=100), seed)


def sources(batches):
    return [number for batch in batches for number in batch.numbers.tolist()]


def test_each_epoch_holds_every_example_once_in_a_new_order(batches):
    stream = batches()
    first, second = sources(stream.rest_of_epoch()), sources(stream.rest_of_epoch())
    assert sorted(first) == sorted(second) == list(range(2000))
    assert second != first != sources(batches(seed=2).rest_of_epoch())


@pytest.mark.parametrize("done", [3, 7, 21, 25])  # within a pool, at its end, at the epoch's end, past it
def test_the_order_resumes_where_it_stopped(batches, done):
    stopped, resumed = batches(), batches(seed=2)
    stream = stopped.forever()
    list(islice(stream, done))
    assert resumed.resume(stopped.describe())
    assert sources(islice(resumed.forever(), 25)) == sources(islice(stream, 25))
