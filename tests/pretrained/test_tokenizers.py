"""The published tokenizers beside transformers', on real text.

ONMTLITE_TEST_DATA names a folder that holds godot-en-de and ntrex-en-de.
"""

import os
from functools import cache
from pathlib import Path

import pytest

from onmtlite.data.opening import open_training_data
from onmtlite.data.pretrained_tokenizers.reading import load_lexicon
from onmtlite.data.pretrained_tokenizers.writing import write_tokenizer
from onmtlite.errors import UserError
from onmtlite.io.files import read_lines
from onmtlite.options import Config
from tests.pretrained_models import reference_tokenizer

DATA = Path(os.environ.get("ONMTLITE_TEST_DATA", "")).absolute()
GODOT, NTREX = DATA / "godot-en-de", DATA / "ntrex-en-de"
pytestmark = pytest.mark.skipif(not GODOT.is_dir(), reason="ONMTLITE_TEST_DATA names no folder of corpora")


@cache
def published(name):
    try:
        return load_lexicon(f"hf://{name}")
    except UserError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip(str(error))


def assert_agrees(lexicon, reference, lines):
    wanted = reference(lines).input_ids
    assert [lexicon.src.encode(line) for line in lines] == wanted
    texts = reference.batch_decode(wanted, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    assert [lexicon.tgt.decode(ids) for ids in wanted] == texts


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"])
def test_ids_and_text_are_those_of_transformers(name):
    lines = [
        line
        for folder in (GODOT, NTREX)
        for end in ("en", "de")
        for line in read_lines(f"{folder}/test.{end}")
    ]
    assert_agrees(published(name), reference_tokenizer(name), lines)


@pytest.mark.parametrize("trims", [False, True])
def test_references_survive_once_t5_has_the_training_datas_characters(trims):
    t5, references = published("google-t5/t5-small"), list(read_lines(f"{GODOT}/test.de"))
    files = {"train_src": [str(GODOT / "train.en")], "train_tgt": [str(GODOT / "train.de")]}
    config = Config(files | {"src_seq_length": 512, "tgt_seq_length": 512, "trim_vocab": trims})
    lexicon = open_training_data(config, t5, cache="m").lexicon

    def changed(side):
        return [line for line in references if side.decode(side.encode(line)) != line]

    assert len(changed(t5.tgt)) >= 40
    write_tokenizer(lexicon, Path())
    assert_agrees(lexicon, reference_tokenizer("."), references)
    assert changed(lexicon.tgt) == []
