"""Paths that are URLs, against a real S3-compatible server."""

import gzip
import re
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import aiohttp
import pytest
import s3fs
import torch

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.errors import UserError
from onmtlite.io import storage
from tests.helpers import ROOT, SMALL_TRANSFORMER, read_lines, refused, run, write_reversal
from tests.inference.checkpoints import translate
from tests.media import write_media

TRAIN = f"train {SMALL_TRANSFORMER} -seed 1"


def names_in(store, url):
    return sorted(path.rpartition("/")[2] for path in store.ls(url, refresh=True))


def assert_same_weights(path, other):
    torch.testing.assert_close(
        Checkpoint.open(path).tensors("model."), Checkpoint.open(other).tensors("model."), rtol=0, atol=0
    )


def test_remote_corpora_prepare_as_local_ones_do(toy, s3, s3_store):
    s3_store.pipe(f"{s3}/my corpus/ü.src.gz", gzip.compress((toy / "train.src").read_bytes()))
    s3_store.put_file(toy / "train.tgt", f"{s3}/train.tgt")
    command = f"preprocess -train_src '{s3}/my corpus/ü.src.gz' -train_tgt {s3}/train.tgt -save_data d"
    run(command)
    for name in ("train.0.src.ids", "train.0.tgt.ids"):
        assert Path("d.shards", name).read_bytes() == (toy / "data.shards" / name).read_bytes()
    assert "up to date" in run(command)
    s3_store.put_file(toy / "train.src", f"{s3}/train.tgt")
    assert "made from other files" in refused(command)


def test_a_run_saves_rotates_and_resumes_remotely(toy, s3, s3_store):
    s3_store.put_file(toy / "data.vocab.pt", f"{s3}/data.vocab.pt")
    s3_store.put(f"{toy}/data.shards/", f"{s3}/data.shards/", recursive=True)
    run(f"{TRAIN} -data {toy}/data -train_steps 4 -save_model local")
    remote = f"{TRAIN} -data {s3}/data -save_model {s3}/run/m -save_checkpoint_steps 1 -keep_checkpoint 2"
    run(f"{remote} -train_from auto -train_steps 2")
    run(f"{remote} -train_from auto -train_steps 4")
    assert names_in(s3_store, f"{s3}/run") == ["m_step_2.pt", "m_step_3.pt", "m_step_4.pt"]  # with the best
    assert_same_weights(f"{s3}/run/m_step_4.pt", "local_step_4.pt")
    run(f"{remote} -train_steps 1")
    assert names_in(s3_store, f"{s3}/run") == ["m.earlier1", "m_step_1.pt"]
    assert names_in(s3_store, f"{s3}/run/m.earlier1") == ["m_step_2.pt", "m_step_3.pt", "m_step_4.pt"]
    assert sorted(path.name for path in Path().iterdir()) == [".local.lock", "local_step_4.pt"]


def test_a_data_block_trains_from_remote_files(toy, s3, s3_store):
    for name in ("train.src", "train.tgt"):
        s3_store.put_file(toy / name, f"{s3}/{name}")
    for name, folder in (("here", toy), ("there", s3)):
        data = f"data: {{c: {{path_src: '{folder}/train.src', path_tgt: '{folder}/train.tgt'}}}}"
        s3_store.pipe(f"{s3}/c.yaml", f"{data}\nsrc_vocab: {s3}/{name}.vocab\nshare_vocab: true".encode())
        run(f"build_vocab -config {s3}/c.yaml -n_sample -1")
        run(f"{TRAIN} -config {s3}/c.yaml -train_steps 2 -num_workers 0 -save_model {name}")
    assert_same_weights("here_step_2.pt", "there_step_2.pt")


def test_translation_and_the_checkpoint_commands_take_urls(toy, half_trained, s3, s3_store):
    s3_store.put_file(half_trained, f"{s3}/m_step_60.pt")
    s3_store.put_file(toy / "test.src", f"{s3}/test.src")
    expected = translate(f"-model {half_trained} -src {toy}/test.src")
    run(f"average_models -models {s3}/m_step_60.pt {half_trained} -output {s3}/mean.pt")
    run(f"shortlist -model {s3}/mean.pt -data {toy}/data")
    run(f"release_model -model {s3}/mean.pt -output {s3}/released.pt")
    for model in ("m", "released.pt -shortlist"):
        run(f"translate -model {s3}/{model} -src {s3}/test.src -output {s3}/out.gz")
        assert gzip.decompress(s3_store.cat_file(f"{s3}/out.gz")).decode().splitlines() == expected
    assert "would overwrite" in refused(f"translate -model {s3}/m -src {s3}/test.src -output {s3}/test.src")


def test_an_old_checkpoint_is_read_from_a_url(toy, s3, s3_store):
    old = min((ROOT / "tests/fixtures").rglob("opennmt/**/*.pt"))
    s3_store.put_file(old, f"{s3}/old.pt")
    assert_same_weights(f"{s3}/old.pt", str(old))


def test_media_files_lie_under_a_remote_folder(s3, s3_store):
    write_reversal("t", 4)
    write_media("t", "img")
    for name in read_lines("t.src"):
        s3_store.put_file(name, f"{s3}/pictures/{name}")
        Path(name).unlink()
    run(f"preprocess -data_type img -src_dir {s3}/pictures -train_src t.src -train_tgt t.tgt -save_data d")
    run(f"{TRAIN} -data d -train_steps 1 -conv_channels 4 4")
    assert len(translate(f"-model model -src t.src -src_dir {s3}/pictures -max_length 2")) == 4


def test_a_changed_file_is_fetched_again(s3, s3_store):
    for content in (b"one", b"two"):
        s3_store.pipe(f"{s3}/file", content)
        copy = storage.local_path(f"{s3}/file")
        assert Path(copy).read_bytes() == content
        assert storage.local_path(f"{s3}/file") == copy


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-save_model {s3}-absent/m", "-save_model: Cannot write s3://"),
        ("-train_from {s3}/absent.pt", "absent.pt: there is no such file"),
        ("-save_model nonsense://bucket/m", "Protocol not known: nonsense"),
        ("-log_file {s3}/log", "must be a path on this machine"),
        ("-data {s3}/absent", "There is no prepared data"),
    ],
)
def test_what_cannot_be_reached_is_named_before_training(toy, s3, flags, message):
    assert message in refused(f"{TRAIN} -data {toy}/data -train_steps 1 {flags.format(s3=s3)}")
    assert {path.name for path in Path().iterdir()} <= {".model.lock"}


def test_wrong_credentials_are_not_taken_for_a_missing_file(s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-password")
    s3fs.S3FileSystem.clear_instance_cache()
    try:
        with pytest.raises(UserError, match="Forbidden"):
            storage.is_file(f"{s3}/m.pt")
    finally:
        s3fs.S3FileSystem.clear_instance_cache()


def test_a_checkpoint_that_cannot_be_sent_is_kept(toy, s3, monkeypatch):
    monkeypatch.setattr(storage, "check_writable", lambda path: None)  # as if the bucket vanished later
    message = refused(f"{TRAIN} -data {toy}/data -train_steps 1 -save_model {s3}-gone/m")
    kept = re.search(r"kept as (\S+)\.", message)[1]
    assert Checkpoint.open(kept).step == 1
    shutil.rmtree(Path(kept).parent)


def test_a_file_url_is_that_file(toy, half_trained):
    source = Path(shutil.copy(toy / "test.src", "my source")).resolve()
    command = f"translate -model {half_trained.as_uri()} -src {source.as_uri()}"
    assert "would overwrite" in refused(f"{command} -output 'my source'")
    run(f"{command} -output {source.as_uri()}.out")
    assert len(read_lines("my source.out")) == 40


def test_secrets_are_cut_from_urls():
    text = 'Cannot read https://me:pw@host/m.pt?sig=a.b: no. Is "s3://b/k?x=1" there? a@b.'
    assert storage.without_secrets(text) == 'Cannot read https://host/m.pt: no. Is "s3://b/k" there? a@b.'


def test_a_killed_workers_copies_go_with_its_parent():
    worker = "import fsspec, os; from onmtlite.io import storage; "
    worker += "fsspec.filesystem('memory').pipe('a', b'1'); "
    worker += "print(storage.local_path('memory://a'), flush=True); os._exit(0)"
    parent = "import sys; from onmtlite.runtime.processes import spawn; spawn(exec, sys.argv[1], {}).join()"
    copy = subprocess.check_output([sys.executable, "-c", parent, worker], cwd=ROOT, text=True).strip()
    assert copy.endswith("copy")
    assert not Path(copy).parent.parent.exists()


def test_an_http_refusal_is_not_taken_for_a_missing_file():
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        Thread(target=server.serve_forever).start()
        try:
            assert "answered 403" in refused(f"inspect http://127.0.0.1:{server.server_port}/m.pt")
        finally:
            server.shutdown()


@pytest.fixture
def http_server():
    """Sends a file a byte at a time, and notes the paths that it is asked for."""

    class Serving(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", "3")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            for byte in (b"a", b"b", b"c"):
                self.wfile.write(byte)

    with HTTPServer(("127.0.0.1", 0), Serving) as server:
        server.asked = []
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_download_has_no_time_limit_but_on_silence(http_server, monkeypatch):
    limits, request = [], aiohttp.ClientSession._request

    def noting(session, *arguments, **keywords):
        limits.append((session.timeout.total, session.timeout.sock_read))
        return request(session, *arguments, **keywords)

    monkeypatch.setattr(aiohttp.ClientSession, "_request", noting)
    assert Path(storage.local_path(f"http://127.0.0.1:{http_server.server_port}/f")).read_bytes() == b"abc"
    assert set(limits) == {(None, storage.HTTP_SILENCE_SECONDS)}


def test_the_environments_proxy_is_used(http_server, monkeypatch):
    own = f"http://127.0.0.1:{http_server.server_port}"
    for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", own)
    assert storage.read_all(f"{own}/f") == b"abc"
    assert http_server.asked == [f"{own}/f"]  # a proxy is asked for the whole URL
