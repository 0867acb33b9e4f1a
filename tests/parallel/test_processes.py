"""Real worker processes over gloo."""

import os
import re
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from torch.testing import assert_close

from onmtlite.checkpoint.format import Checkpoint
from tests.helpers import run, write_reversal
from tests.media import write_media
from tests.processes import Script

FAULTY = f"-plugins {Path(__file__).parent / 'faults.py'} -objective faulty"
TINY = "-seed 1 -layers 1 -rnn_size 8 -word_vec_size 8"


def start(flags, fault="none 0 0"):
    return Script(f"train.py {flags}", FAULT=fault)


finish = Script.finish


def tensors(path, prefix="model."):
    return Checkpoint.open(path).tensors(prefix)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def workers_are_gone():
    """A process that has ended but has not been reaped is gone too."""
    pids = ",".join(path.read_text() for path in Path().glob("pid*"))
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout.split()
    return all(state.startswith("Z") for state in states)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"-master_ip 127.0.0.1 -master_port {listener.getsockname()[1]}"


@pytest.mark.parametrize("fault", ["memory-forward 1 100", "memory-backward 0 100"])
def test_two_workers_equal_one_process_with_accumulation_an_uneven_end_and_a_split_batch(toy, fault):
    flags = f"-data {toy}/data {TINY} -dropout 0 -normalization tokens -single_pass"
    flags += " -batch_type tokens -batch_size 1000 -valid_batch_size 7 -valid_metrics chrF"
    alone = run(f"train {flags} -accum_count 4 -save_model one")
    together = finish(start(f"{flags} -accum_count 2 -world_size 2 -save_model two {FAULTY}", fault))
    assert_close(tensors("two_step_3.pt"), tensors("one_step_3.pt"))
    for score in (r"; ppl: +(\S+);", r"Validation perplexity: (\S+)", r"Validation chrF: (\S+)"):
        (ours,), (theirs,) = re.findall(score, together), re.findall(score, alone)
        assert float(ours) == pytest.approx(float(theirs), rel=1e-4)


def test_synchronised_batch_norm_equals_one_batch_of_all_examples():
    write_reversal("a", 12)
    write_media("a", "img")
    run("preprocess -data_type img -image_height 16 -train_src a.src -train_tgt a.tgt -save_data d")
    flags = f"-data d {TINY} -dropout 0 -conv_channels 3 4 -train_steps 3"
    run(f"train {flags} -batch_size 12 -save_model one")
    finish(start(f"{flags} -batch_size 7 -world_size 2 -sync_batchnorm -save_model two"))
    one, two = (
        {k: v for k, v in tensors(f"{name}_step_3.pt").items() if "tracked" not in k}
        for name in ("one", "two")
    )
    assert_close(two, one)


def test_a_stopped_run_with_a_sharded_optimiser_and_professor_forcing_resumes_exactly(toy):
    flags = f"-data {toy}/data {TINY} -world_size 2 -batch_size 8 -objective professor_forcing -optim muon"
    flags += " -learning_rate 0.01 -average_decay 0.1 -train_steps 40 -train_from auto -report_every 1"
    finish(start(f"{flags} -save_model whole"))
    flags += " -shard_optimizer -save_model parts -log_file log"
    process = start(flags)
    wait_until(lambda: Path("log").exists() and "Step  2/" in Path("log").read_text())
    process.terminate()
    assert "Stopped by SIGTERM" in finish(process, 128 + signal.SIGTERM)
    (stopped,) = Path().glob("parts_step_*.pt")
    assert stopped.name != "parts_step_40.pt"
    finish(start(flags))
    assert_close(tensors("parts_step_40.pt", ""), tensors("whole_step_40.pt", ""), atol=0, rtol=0)
    log = run(f"train -data {toy}/data -train_from {stopped} -save_model alone")
    assert "from -world_size 2" in log


@pytest.mark.parametrize(
    ("kind", "status", "message"),
    [
        ("refuse", 1, "CRITICAL] Rank 1: the planted refusal"),
        ("raise", 70, r"(?s)CRITICAL] Rank 1: Traceback.*ValueError: the planted fault"),
        ("SIGKILL", 1, "CRITICAL] Rank 1 was killed by SIGKILL"),
        ("SIGSTOP", 1, "CRITICAL] Rank 1 has stopped responding"),
        ("hang", 1, "CRITICAL] Rank 1 hangs"),
    ],
)
def test_one_failure_ends_every_worker_and_is_the_one_reported(toy, kind, status, message):
    timeout = "-timeout 5" if kind == "hang" else ""
    log = finish(
        start(f"-data {toy}/data {TINY} -world_size 2 {FAULTY} {timeout} -log_file log", f"{kind} 1 3"),
        status,
    )
    assert re.search(message, log)
    assert re.search(message, Path("log").read_text())
    assert log.count("CRITICAL") == 1
    assert workers_are_gone()


def test_a_save_that_fails_after_sigterm_is_not_reported_as_a_clean_stop(toy):
    process = start(f"-data {toy}/data {TINY} -world_size 2 {FAULTY} -save_model out/m")
    wait_until(Path("pid0").exists)
    os.rename("out", "gone")  # it holds the run's lock
    Path("out").touch()
    process.terminate()
    assert "Rank 0: Cannot write out/m_step_" in finish(process, 1)


def test_no_worker_outlives_a_killed_parent(toy):
    process = start(f"-data {toy}/data {TINY} -world_size 2 {FAULTY}")
    wait_until(lambda: all(Path(f"pid{rank}").exists() and Path(f"pid{rank}").read_text() for rank in (0, 1)))
    process.kill()
    finish(process, -signal.SIGKILL)
    wait_until(workers_are_gone)


def test_two_launches_with_disjoint_ranks_train_together_and_only_rank_0_writes(toy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    flags = f"-data {toy}/data {TINY} -train_steps 2 -world_size 2 {free_address()}"
    processes = [start(f"{flags} -cpu_ranks {rank} -save_model rank{rank}") for rank in (1, 0)]
    assert ["in 2 processes" in finish(process) for process in processes] == [False, True]
    assert sorted(os.listdir()) == [".rank0.lock", "rank0_step_2.pt"]


def test_missing_ranks_are_named_and_then_given_up_on(toy):
    flags = f"-data {toy}/data -world_size 3 -cpu_ranks 0 {free_address()} -timeout 2"
    log = finish(start(flags), 1)
    assert "Waiting for ranks 1, 2 of 3" in log
    assert "Gave up waiting for ranks 1, 2 of 3 after -timeout 2" in log


def test_a_busy_port_is_named(toy):
    with socket.create_server(("127.0.0.1", 0)) as other_run:
        port = other_run.getsockname()[1]
        flags = f"-world_size 2 -cpu_ranks 0 -master_ip 127.0.0.1 -master_port {port}"
        assert f"Cannot listen on 127.0.0.1:{port}" in finish(start(f"-data {toy}/data {flags}"), 1)


def test_a_failure_on_another_machine_is_one_clear_error(toy, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    flags = f"-data {toy}/data {TINY} -world_size 2 {FAULTY} {free_address()}"
    healthy, failing = (start(f"{flags} -cpu_ranks {rank}", "refuse 1 3") for rank in (0, 1))
    assert "the planted refusal" in finish(failing, 1)
    assert "Lost contact with another rank" in (log := finish(healthy, 1))
    assert "Traceback" not in log
