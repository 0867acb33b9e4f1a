"""Published models, which these tests download, against transformers. `make test-pretrained` runs them."""

import pytest
from huggingface_hub import hf_hub_download

from tests.helpers import run, write_lines
from tests.pretrained_models import ENGLISH, GERMAN, assert_same_logits, generated, reference, translated

PREFIX = "translate English to German:"
PREFIXED = [f"{PREFIX} {line}" for line in ENGLISH]
LONGEST = 40


def require(name):
    try:
        hf_hub_download(name, "config.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded here: {error}")


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small", "facebook/bart-base"])
def test_logits_and_output_are_those_of_transformers(name):
    require(name)
    theirs, ours = reference(name), f"hf://{name}"
    assert_same_logits(ours, theirs)
    for beams in (1, 4):
        search = {"beams": beams, "lines": PREFIXED, "longest": LONGEST}
        expected = generated(name, model=theirs, **search)
        assert translated(ours, **search) == expected
        if beams == 1:
            assert translated(ours, flags="-engine ctranslate2", **search) == expected


def test_t5_is_fine_tuned_and_exported():
    require("google-t5/t5-small")
    write_lines("en", [*ENGLISH, "Open {0}"])
    write_lines("de", [*GERMAN, "Öffne {0}"])  # T5 lacks three of these characters
    files = "-train_src en -train_tgt de -valid_src en -valid_tgt de"
    run(
        f"train -train_from hf://google-t5/t5-small -preset finetune -src_prefix '{PREFIX}' {files} "
        "-train_steps 2 -batch_size 8 -batch_type sents -accum_count 1 -save_model tuned"
    )
    run("export -model tuned -format transformers -output tuned.hf")
    theirs = reference("tuned.hf")
    assert_same_logits("tuned", theirs, pairs=[("Open {0}", "Öffne {0}"), (ENGLISH[0], GERMAN[0])])
    ours = translated("tuned", beams=4, longest=LONGEST)
    assert ours == generated("tuned.hf", beams=4, lines=PREFIXED, longest=LONGEST, model=theirs)
    assert "Menschen" in ours[2]
