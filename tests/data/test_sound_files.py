"""Recordings as encoders, phones and browsers write them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from onmtlite.data.media import containers
from onmtlite.data.media.audio import AudioOptions, AudioSource, open_sound, sample_blocks
from onmtlite.errors import UserError
from tests.media import sound

SOURCE = AudioSource(AudioOptions())
LETTERS = "abcdcadb" * 20  # 12.8 seconds


def samples_of(name, rate):
    with open_sound(name, name) as opened:
        return np.concatenate(list(sample_blocks(opened, name, rate)))


def mp3(rate=16000, channels=1, letters=LETTERS):
    soundfile.write("a.mp3", np.tile(sound(letters, rate)[:, None], channels), rate)
    return Path("a.mp3").read_bytes()


def assert_holds(samples, part, within):
    """The part starts within so many samples."""
    start = np.correlate(samples[: within + 8000], part[:8000]).argmax()
    found = samples[start : start + len(part)]
    assert len(found) == len(part) and np.corrcoef(found, part)[0, 1] > 0.98


def test_an_mp3_file_is_the_same_in_blocks_as_whole():
    mp3()
    np.testing.assert_allclose(samples_of("a.mp3", 16000), soundfile.read("a.mp3")[0], atol=1e-6)


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (22050, 2), (44100, 1), (48000, 2)])
def test_an_mp3_file_that_states_no_length_is_read_to_its_end(rate, channels, capfd):
    content = mp3(rate, channels)
    Path("b.mp3").write_bytes(content[content.index(content[:2], 150) :])
    assert b"Xing" in content and b"Xing" not in Path("b.mp3").read_bytes()
    assert SOURCE.seconds("b.mp3") == pytest.approx(12.9, abs=0.15)
    assert_holds(samples_of("b.mp3", rate), sound(LETTERS, rate)[:-529], 2000)  # less the decoder's delay
    assert capfd.readouterr().err == ""


def test_joined_mp3_files_are_read_whole_without_their_tags(capfd):
    content = mp3()
    tagged = b"ID3\3\0\0\0\0\x10\0" + content[:2048] + content + b"TAG".ljust(128)  # its tag looks like sound
    Path("b.mp3").write_bytes(tagged * 2)
    assert SOURCE.seconds("b.mp3") == SOURCE.seconds("upload", tagged * 2) == pytest.approx(25.8, abs=0.1)
    assert_holds(samples_of("b.mp3", 16000)[204800:], sound(LETTERS, 16000), 5000)
    assert capfd.readouterr().err == ""


def test_a_bad_mp3_file_gets_one_error(capfd):
    content = mp3()
    for message, bad in {
        r"is cut short: it has 6.\d of its 12.9 seconds": content[: len(content) // 2],
        "changes its sample rate": content + mp3(44100, letters="abcd"),
        "is damaged in too many places": content + b"\xff\xfb" * 20_000,
        "is damaged, or of another kind": b"<!DOCTYPE html>" * 200,
    }.items():
        Path("b.mp3").write_bytes(bad)
        with pytest.raises(UserError, match=f"b.mp3 {message}"):
            SOURCE.read(["b.mp3"])
    assert capfd.readouterr().err == ""


def write_container(name, codec, **options):
    av = pytest.importorskip("av")
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, rate=48000, layout="stereo", bit_rate=128_000)
        frame = av.AudioFrame.from_ndarray(np.tile(sound(LETTERS, 48000), (2, 1)).astype("f4"), "fltp")
        frame.sample_rate, frame.pts = 48000, 0
        container.mux(stream.encode(frame) + stream.encode(None))
    return Path(name).read_bytes()


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.m4a", "aac", {}),
        ("a.mp4", "aac", {"movflags": "empty_moov", "frag_duration": "1000000"}),
        ("a.aac", "aac", {}),
        ("a.webm", "libopus", {"live": "1"}),  # with no length, as a browser records it
        ("a.mkv", "flac", {}),
        ("a.wma", "wmav2", {}),
    ],
)
def test_pyav_reads_what_libsndfile_lacks(name, codec, options, capfd):
    content = write_container(name, codec, **options)
    assert SOURCE.seconds(name) == SOURCE.seconds("upload", content) == pytest.approx(12.8, abs=0.1)
    assert_holds(samples_of(name, 16000), sound(LETTERS, 16000)[1280:-1280], 2560)
    assert capfd.readouterr().err == ""


def test_a_bad_container_gets_one_error():
    content = write_container("a.m4a", "aac", movflags="faststart")
    for message, size in {"is cut short": len(content) // 2, "is damaged": 100}.items():
        with pytest.raises(UserError, match=f"upload {message}"):
            SOURCE.read(["upload"], content[:size])
    av = pytest.importorskip("av")
    with av.open("a.mp4", "w") as container:
        stream = container.add_stream("mpeg4", width=16, height=16)
        container.mux(stream.encode(av.VideoFrame(16, 16)) + stream.encode(None))
    with pytest.raises(UserError, match="mp4 has no sound"):
        SOURCE.read(["a.mp4"])


def test_without_pyav_the_error_names_it(monkeypatch):
    monkeypatch.setattr(containers, "find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"memo\.m4a .* pip install av"):
        SOURCE.read(["memo.m4a"], b"\0\0\0\x1cftypM4A ")
