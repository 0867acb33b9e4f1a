import os
import re
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch.testing import assert_close

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.media import audio, image
from onmtlite.data.media.audio import AudioOptions, AudioSource
from onmtlite.data.media.image import ImageOptions, ImageSource
from onmtlite.errors import UserError
from tests.helpers import (
    QUICK_LEARNING,
    SMALL_TRANSFORMER,
    read_lines,
    refused,
    run,
    write_lines,
    write_reversal,
)
from tests.media import picture, sound, write_media

SETTINGS = {
    "img": "-data_type img -image_channel_size 1 -image_height 16",
    "audio": "-data_type audio -sample_rate 8000 -mel_bins 24",
}


def transparent(grey):
    """Black everywhere, and see-through where the paper is."""
    return Image.merge("RGBA", [Image.new("L", grey.size)] * 3 + [grey.point(lambda value: 255 - value)])


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "convert"),
    [
        ("colour.png", lambda grey: grey.convert("RGB")),
        ("palette.png", lambda grey: grey.convert("P")),
        ("bits.png", lambda grey: grey.convert("1")),
        ("deep.png", lambda grey: Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)),
        ("alpha.png", transparent),
        ("grey alpha.png", lambda grey: transparent(grey).convert("LA")),
        ("palette alpha.png", lambda grey: transparent(grey).quantize()),
        ("photo.JPG", lambda grey: grey.convert("RGB")),
        ("print.jpeg", lambda grey: grey.convert("CMYK")),
    ],
)
def test_every_kind_of_image_gives_the_same_pixels(name, convert, channels):
    grey = picture("abh")
    convert(grey).save(name, quality=100)
    pixels = ImageSource(ImageOptions(image_channel_size=channels)).read([name])
    np.testing.assert_allclose(pixels, np.tile(np.asarray(grey) / 255, (channels, 1, 1)), atol=0.02)


def test_image_height_keeps_the_proportions():
    picture("abh").save("a.png")
    assert ImageSource(ImageOptions(image_height=8)).read(["a.png"]).shape == (3, 8, 12)


@pytest.mark.parametrize(
    ("name", "rate", "channels"), [("a.flac", 8000, 1), ("a.wav", 44100, 2), ("a.flac", 22050, 3)]
)
def test_every_kind_of_audio_gives_the_same_features(name, rate, channels):
    soundfile.write(name, np.tile(sound("abh", rate)[:, None], channels), rate)
    options = AudioOptions(sample_rate=8000)
    np.testing.assert_allclose(
        AudioSource(options).read([name]), options.spectrogram(sound("abh")), atol=0.05
    )


def test_the_default_spectrogram_is_opennmts():
    samples = torch.randn(3000)
    spectrum = torch.stft(
        samples, 320, 160, window=torch.hamming_window(320), pad_mode="constant", return_complex=True
    )
    logs = spectrum.abs().log1p()
    expected = (logs - logs.mean()) / logs.std(correction=0)
    np.testing.assert_allclose(AudioOptions().spectrogram(samples.numpy()), expected[None], atol=1e-4)


def test_a_tone_lands_in_its_mel_band():
    bands = AudioOptions(sample_rate=8000, mel_bins=20).spectrogram(sound("c"))[0, :, 4]
    assert bands.argmax() + 1 == round(21 * np.log1p(1050 / 700) / np.log1p(4000 / 700))


def test_oversized_files_are_refused(monkeypatch):
    monkeypatch.setattr(image, "MAX_PIXELS", 100)
    monkeypatch.setattr(audio, "MAX_SECONDS", 0.1)
    picture("ab").save("a.png")
    soundfile.write("a.wav", sound("ab"), 8000)
    for source, path in ((ImageSource(ImageOptions()), "a.png"), (AudioSource(AudioOptions()), "a.wav")):
        with pytest.raises(UserError, match=r"more than|longer than"):
            source.read([path])


@pytest.mark.parametrize("data_type", SETTINGS)
def test_preprocess_names_a_missing_or_damaged_file_with_its_line(data_type):
    write_reversal("a", 5)
    write_media("a", data_type)
    preprocess, paths = (
        f"preprocess -train_src a.src -train_tgt a.tgt -save_data d {SETTINGS[data_type]}",
        read_lines("a.src"),
    )
    os.truncate(paths[3], os.path.getsize(paths[3]) * 2 // 3)
    assert re.match(f"a.src:4: {paths[3]} is (damaged|cut short)", refused(preprocess))
    os.remove(paths[1])
    assert f"a.src:2: there is no file {paths[1]}" in refused(preprocess)


@pytest.mark.parametrize(
    ("data_type", "model"),
    [
        ("img", f"{SMALL_TRANSFORMER} -image_distortion 0.2"),
        (
            "audio",
            "-encoder_type brnn -layers 1 -rnn_size 32 -word_vec_size 32 -dropout 0 -audio_enc_pooling 2,2",
        ),
    ],
)
def test_media_through_all_three_commands(data_type, model):
    Path("files").mkdir()
    # With a few hundred files the model learns them by heart, and then errs on over a tenth of new words.
    for seed, (name, count) in enumerate({"train": 1200, "test": 10}.items()):
        write_reversal(f"files/{name}", count, seed)
        write_media(f"files/{name}", data_type)
        write_lines(f"{name}.src", (line.removeprefix("files/") for line in read_lines(f"files/{name}.src")))
    files = "-train_src train.src -train_tgt files/train.tgt -valid_src test.src -valid_tgt files/test.tgt"
    run(f"preprocess {files} -save_data d -src_dir files {SETTINGS[data_type]}")
    flags = f"-model_type {data_type} -conv_channels 8 16 -lambda_ctc 1 -batch_size 16 -train_steps 280"
    assert "; ctc: " in run(f"train -data d -seed 1 {model} {flags} {QUICK_LEARNING} -valid_metrics BLEU")

    run("train -data d -train_from model_step_280.pt -train_steps 281 -freeze_encoder")
    assert_close(
        *(Checkpoint.open(f"model_step_{step}.pt").tensors("model.src_embeddings.") for step in (280, 281)),
        atol=0,
        rtol=0,
    )

    shutil.move("files", "moved")
    translate = "translate -model model_step_280.pt -src test.src -tgt moved/test.tgt"
    assert "test.src:1: there is no file" in refused(translate)
    translate += " -src_dir moved"
    log = run(f"{translate} -report_wer -plot_attention plots -attn_debug {SETTINGS[data_type]}")
    assert float(re.search(r"WER = (\S+)", log)[1]) < 10  # about 100 by chance
    assert len(os.listdir("plots")) == 10
    batched = read_lines("pred.txt")
    run(f"{translate} -batch_size 1")
    assert read_lines("pred.txt") == batched
    assert "but preprocess had" in refused(f"{translate} -sample_rate 16000 -image_height 9")
    assert "needs a text source" in refused(f"{translate} -replace_unk")
    assert "need a text source" in refused("train -data d -copy_attn")


def test_images_of_any_size_are_read_cell_by_cell():
    for name, size in (("a.png", (30, 20)), ("b.png", (7, 45))):
        picture("abc").resize(size).save(name)
    write_lines("list", ["a.png", "", "b.png"])
    run("preprocess -data_type img -train_src list -train_tgt list -save_data d")
    train = "train -data d -rnn_size 8 -word_vec_size 8 -train_steps 1"
    assert "give preprocess -image_height" in refused(f"{train} -lambda_ctc 1")
    run(train)
    run("translate -model model_step_1.pt -src list -min_length 2 -max_length 2 -plot_attention plots")
    assert sorted(os.listdir("plots")) == ["1.png", "3.png"]


def test_a_recording_in_place_of_a_list_is_called_one(half_trained):
    soundfile.write("clip.mp3", sound("ab"), 8000)
    assert "clip.mp3 is a media file, and holds no text" in refused(
        "preprocess -train_src clip.mp3 -save_data d"
    )
    problem = refused(f"translate -model {half_trained} -src clip.mp3")
    assert "clip.mp3 gives recordings, but the model reads text" in problem


def test_a_files_header_gives_its_size():
    turned = Image.Exif()
    turned[0x0112] = 6
    picture("abc").save("a.jpg", exif=turned)
    picture("abc").save("a.png")
    soundfile.write("a.wav", sound("abc", 22050), 22050)
    images = [ImageSource(ImageOptions(image_height=height)) for height in (0, 10)]
    for source, name in [*product(images, ["a.jpg", "a.png"]), (AudioSource(AudioOptions()), "a.wav")]:
        assert source.extent([name]) == source.read([name]).shape[1:]


def test_the_limit_holds_after_scaling():
    Image.new("L", (2000, 1)).save("thin.png")
    with pytest.raises(UserError, match="more than 25,000,000 pixels"):
        ImageSource(ImageOptions(image_height=1000)).read(["thin.png"])
