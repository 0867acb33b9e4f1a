"""Images and recordings as data sets come: with a manifest, or a text file beside each."""

import json
import os
from pathlib import Path

import pytest
import soundfile

from onmtlite.data.prepared import open_prepared
from tests.helpers import read_lines, refused, run, write_lines
from tests.media import picture, sound

TEXTS = ['Ab, "c"', "ba c", "cab " * 19 + "a"]
TINY = "-rnn_size 8 -word_vec_size 8 -conv_channels 2 2 -train_steps 1 -seed 1"
# The manifest, the folder of its recordings, its header and its row.
LAYOUTS = {
    "Common Voice": ("train.tsv", "clips", "client_id\tpath\tsentence\tage", "s{n}\t{n}.wav\t{text}\t"),
    "LJSpeech": ("metadata.csv", "wavs", "", "{n}|Dr. 1|{text}"),
    "NeMo": ("train.json", "a", "", '{{"audio_filepath": "a/{n}.wav", "duration": 1.5, "text": {json}}}'),
    "Hugging Face": ("metadata.csv", "", "file_name,speaker,transcription", "{n}.wav,s{n},{csv}"),
    "own names": ("list.csv", "", "words;take", "{csv};{n}.wav"),
}


def write_data_set(layout):
    manifest, folder, header, row = LAYOUTS[layout]
    Path("set", folder).mkdir(parents=True)
    rows = [header] if header else []
    for n, text in enumerate(TEXTS):
        soundfile.write(Path("set", folder, f"{n}.wav"), sound("ab" * (n + 1)), 8000)
        rows.append(
            row.format(n=n, text=text, json=json.dumps(text), csv='"' + text.replace('"', '""') + '"')
        )
    write_lines(f"set/{manifest}", rows)
    return f"set/{manifest}", os.path.join("set", folder)


def prepared(flags):
    run(f"preprocess {flags} -save_data d -overwrite")
    data = open_prepared("d").train
    return data.lexicon.data_type, [(data.text("src", n), data.text("tgt", n)) for n in range(len(data))]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_manifest_needs_no_other_option(layout):
    manifest, folder = write_data_set(layout)
    expected = "audio", [(os.path.join(folder, f"{n}.wav"), text) for n, text in enumerate(TEXTS)]
    assert prepared(f"-train_src {manifest}") == expected
    assert " " not in open_prepared("d").lexicon.tgt.vocab.words
    assert max(map(len, open_prepared("d").lexicon.tgt.vocab.words)) == 1
    if "metadata" in manifest:
        assert prepared("-train_src set") == expected


def test_src_dir_replaces_the_manifests_folder():
    manifest, folder = write_data_set("Common Voice")
    Path(folder).rename("elsewhere")
    assert prepared(f"-train_src {manifest} -src_dir elsewhere")[1][0] == ("0.wav", TEXTS[0])


def test_a_folder_trains_and_is_translated():
    Path("set/b").mkdir(parents=True)
    for path, text in {"set/b/1.png": "ba\n", "set/2.PNG": "a b"}.items():
        picture("ab").save(path)
        Path(path).with_suffix(".gt.txt" if "1" in path else ".txt").write_text(text)
    Path("set/._2.png").write_bytes(b"what macOS leaves")
    assert prepared("-train_src set") == ("img", [("set/2.PNG", "a b"), ("set/b/1.png", "ba")])
    Path("set/b/1.gt.txt").write_text("bb")
    assert "made from other files" in refused("preprocess -train_src set -save_data d")
    assert "no effect" not in run(f"train -train_src set {TINY}")
    Path("set/2.txt").unlink()
    assert "set/2.PNG has no transcript; put its text in set/2.txt" in refused(f"train -train_src set {TINY}")
    translate = "translate -model model -min_length 2 -max_length 2 -src"
    run(f"{translate} set/b/1.png")
    (alone,) = read_lines("pred.txt")
    run(f"{translate} set")
    assert read_lines("pred.txt") == [f"set/2.PNG\t{alone}", f"set/b/1.png\t{alone}"]


@pytest.mark.parametrize("data", ["-train_src {}", "-data '{{c: {{path_src: {}}}}}'"])
def test_a_missing_or_damaged_file_is_named_with_its_row_before_training(data):
    manifest, _ = write_data_set("Hugging Face")
    command = f"train {data.format(manifest)} {TINY}"
    Path("set/2.wav").write_bytes(b"RIFF")
    assert "set/metadata.csv:4: set/2.wav is damaged" in refused(command)
    Path("set/0.wav").unlink()
    first, _, second = refused(command).splitlines()
    assert first.startswith("set/metadata.csv:2: there is no file set/0.wav")
    assert second.startswith("  set/metadata.csv:4: set/2.wav is damaged, or of another kind. This model")


def test_a_speaker_is_held_out_and_a_manifest_is_scored():
    manifest, _ = write_data_set("Common Voice")
    write_lines(manifest, [*read_lines(manifest), *(f"s{n}\t{n}.wav\tc\t" for n in range(3))])
    log = run(f"train -train_src {manifest} -valid_by client_id -valid_size 1 {TINY}")
    assert "Holding out 2 of 6 pairs for validation, those with 1 of the 3 values of client_id" in log
    log = run(f"train -train_from model -preset finetune -train_src {manifest} -train_steps 1 -save_model b")
    assert "Holding out 2 of 6 pairs for validation." in log
    assert "WER" in run(f"translate -model model -src {manifest} -tgt {manifest} -report_wer -max_length 2")
    assert len(read_lines("pred.txt")) == 6
    Path("set/clips/1.wav").unlink()
    assert "train.tsv:3: there is no file" in refused(f"translate -model model -src {manifest}")


def test_a_part_of_a_recording_is_refused():
    manifest, _ = write_data_set("NeMo")
    write_lines(manifest, [*read_lines(manifest), '{"audio_filepath": "a/0.wav", "offset": 2, "text": "a"}'])
    assert "train.json:4: a part of a recording" in refused(f"preprocess -train_src {manifest} -save_data d")
