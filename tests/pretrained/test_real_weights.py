"""Published models, which these tests download, against transformers. `make test-pretrained` runs them."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import srt
from huggingface_hub import hf_hub_download

from tests.helpers import read_lines, run, write_lines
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


def test_a_document_names_the_entry_that_t5_cannot_spell():
    require(name := "google-t5/t5-small")
    write_lines("en.po", ['msgid "Close the file."', 'msgstr ""', "", 'msgid "Open the file."', 'msgstr ""'])
    log = run(f"translate -model hf://{name} -src_prefix '{PREFIX}' -src en.po -output de.po")
    assert "line 4: the model wanted a character" in log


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


def test_whisper_hears_synthetic_speech_as_transformers_does():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    require(name := "openai/whisper-tiny")
    if not shutil.which("espeak-ng"):
        pytest.skip("there is no `espeak-ng` program")
    subprocess.run(["espeak-ng", "-s", "140", "-w", "clip.wav", ENGLISH[2]], check=True)
    samples, rate = soundfile.read("clip.wav", dtype="float32")
    processor = WhisperProcessor.from_pretrained(name)
    inputs = processor(soxr.resample(samples, rate, 16000), sampling_rate=16000, return_tensors="pt")
    ids = WhisperForConditionalGeneration.from_pretrained(name).generate(**inputs)
    expected = processor.decode(ids[0], skip_special_tokens=True).strip()
    assert "people" in expected
    for engine in ("native", "ctranslate2"):
        run(f"translate -model hf://{name} -src clip.wav -engine {engine}")
        assert read_lines("pred.txt") == [expected]
    soundfile.write("talk.mp3", np.pad(samples, 40 * rate), rate)
    run(f"translate -model hf://{name} -src talk.mp3 -output talk.srt")
    (cue,) = srt.parse(Path("talk.srt").read_text())
    assert "people" in cue.content and 39 <= cue.start.total_seconds() <= 40.5
