import signal
from contextlib import chdir
from itertools import count

import pytest
import torch
from hypothesis import settings

from tests.helpers import GPU_FLAGS, QUICK_LEARNING, SMALL_TRANSFORMER, run, write_reversal
from tests.servers import s3_server

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")
BUCKET_NUMBERS = count()
torch.set_num_threads(1)  # tiny models gain nothing from more, and lose much on a busy machine


def pytest_addoption(parser):
    parser.addoption("--device", choices=["cpu", "cuda"], default="cpu", help="where train and translate run")


def pytest_configure(config):
    if config.getoption("--device") == "cuda":
        GPU_FLAGS.update(train="-gpu_ranks 0", translate="-gpu 0")


def pytest_runtest_setup(item):
    case = repr(item.callspec.params) if hasattr(item, "callspec") else ""
    if "onmt_tokenize" in case or "onmttok" in case:
        pytest.importorskip("pyonmttok", reason="pyonmttok has no wheel for the newest Pythons")


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_flush_denormal(False)  # the commands turn it on, and Hypothesis then refuses to draw floats


@pytest.fixture
def ctrl_c_works():
    """A shell starts background jobs with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def any_dtype(monkeypatch):
    """Training keeps -model_dtype even on a CPU that only emulates it."""
    for name in ("has_fast_bf16", "has_fast_fp16"):
        monkeypatch.setattr(f"onmtlite.training.step.{name}", lambda _: True)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A folder with a reversal task as text (train, valid, test) and prepared (data)."""
    folder = tmp_path_factory.mktemp("toy")
    for seed, (name, lines) in enumerate({"train": 2000, "valid": 40, "test": 40}.items()):
        write_reversal(folder / name, lines, seed)
    with chdir(folder):
        files = "-train_src train.src -train_tgt train.tgt -valid_src valid.src -valid_tgt valid.tgt"
        run(f"preprocess {files} -share_vocab -save_data data")
    return folder


@pytest.fixture(scope="session")
def half_trained(toy):
    """A checkpoint that gets some of the toy task right, so that its outputs and scores vary."""
    with chdir(toy):
        run(f"train -data data {SMALL_TRANSFORMER} {QUICK_LEARNING} -seed 1 -train_steps 60 -save_model m")
    return toy / "m_step_60.pt"


@pytest.fixture(scope="session")
def s3_store(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("minio")) as store:
        yield store


@pytest.fixture
def s3(s3_store):
    """The URL of a new, empty bucket on a MinIO server on loopback."""
    s3_store.mkdir(bucket := f"bucket-{next(BUCKET_NUMBERS)}")
    return f"s3://{bucket}"
