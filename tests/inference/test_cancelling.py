"""A caller can pause or cancel a search between its steps."""

import pytest

from onmtlite.api.decoding import LoadedModel
from onmtlite.inference.job import Line
from onmtlite.options import Config
from tests.helpers import TRANSFORMER
from tests.inference.checkpoints import SOURCES, random_checkpoint

LINES = list(enumerate(map(Line, SOURCES), 1))


class GoneError(Exception):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam_size": 1},
        {"engine": "ctranslate2", "beam_size": 1},
        {"engine": "ctranslate2", "random_sampling_topk": 3},
    ],
    ids=str,
)
def test_a_search_ends_at_the_step_where_its_caller_raises(options):
    calls = []

    def between_steps():
        calls.append(None)
        if len(calls) == 5:
            raise GoneError

    model = LoadedModel(
        [random_checkpoint(**TRANSFORMER)], Config({"min_length": 20, "max_length": 20, **options})
    )
    with pytest.raises(GoneError):
        list(model.lines.translate_numbered(LINES, model.job, between_steps=between_steps))
    assert len(calls) == 5
    results = model.lines.translate_numbered(LINES, model.job, between_steps=between_steps)
    assert [len(result.outputs[0].tokens) for result in results] == [20] * 3
    assert len(calls) >= 25
