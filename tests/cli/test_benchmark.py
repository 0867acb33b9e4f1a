import sys
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tools.benchmarking import curves, measure
from tools.benchmarking.arithmetic import flop_per_output_token, flop_per_target_token
from tools.benchmarking.corpus import read_lines, write_joined_data
from tools.benchmarking.curves import Point
from tools.benchmarking.racers import stretched
from tools.benchmarking.results import Measured, Results, Run
from tools.benchmarking.toolkits import eole_config
from tools.benchmarking.workloads import WORKLOADS

LOG = """
[2026-01-01 09:59:37,000 INFO] Start training loop without validation...
[2026-01-01 10:00:00,000 INFO] Step 10/   30; lr: 0.00021; bsz: 1624/1884/123; 7/8 tok/s;     23 sec;
[2026-01-01 10:00:01,000 INFO] Step 20/   30; acc:   6.08; lr: 0.00038; 900/1000 tok/s;     24 sec
[2026-01-01 10:00:04,000 INFO] Step 30/   30; acc:   6.08; lr: 0.00038;  90/ 200 tok/s;     27 sec
[2026-01-01 10:00:07,000 INFO] Saving checkpoint m_step_30.pt
[2026-01-01 10:00:08,000 INFO] Tokens per second: 714.6
"""


def test_the_benchmark_divides_all_tokens_by_all_seconds_after_warming_up():
    assert (measure.training_speed(LOG), measure.decoding_speed(LOG)) == (400, 714.6)
    assert measure.warm_up_seconds(LOG) == 23
    assert measure.checkpoint_minutes(LOG) == {"m_step_30.pt": 0.5}


def test_a_failed_run_quotes_its_log():
    with pytest.raises(measure.RunFailed, match="ends:\nout of luck"):
        measure.run_logged([sys.executable, "-c", "raise SystemExit('out of luck')"], Path("log"), {})


def test_useful_arithmetic_agrees_with_torchs_count_for_a_transformer():
    options = {"encoder_type": "transformer", "layers": 2, "hidden_size": 8, "transformer_ff": 24}
    src, tgt, vocab = 5, 3, 11
    model = torch.nn.Transformer(8, 2, 2, 2, 24, batch_first=True)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(torch.randn(1, src, 8), torch.randn(1, tgt, 8)) @ torch.randn(8, vocab)
    masked = 2 * 2 * 2 * 8 * tgt * (tgt - 1) // 2  # torch also counts attention to later positions
    assert flop_per_target_token(options, [(src, tgt)], vocab) * tgt == 3 * (
        counter.get_total_flops() - masked
    )
    greedy, wide = (flop_per_output_token(options, [src], tgt, vocab, beams) * tgt for beams in (1, 4))
    assert greedy == counter.get_total_flops() - masked
    assert wide - greedy == 3 * (greedy - flop_per_output_token(options, [src], 1, vocab, 1))


def test_the_ratio_is_to_the_fastest_peer_and_survives_saving():
    speeds = {"onmtlite": [300, 400, 900], "OpenNMT-py": [100, 100, 500], "Eole": [200, 200, 300]}
    runs = {name: [Run(speed, 10, 2) for speed in rounds] for name, rounds in speeds.items()}
    Results({"W1": Measured("CPU", runs, flop_per_token=1e8, limits=[8e10])}).save(Path("saved.json"))
    row = "| W1 | onmtlite | 400 | 2.00 | 1.50 to 3.00 | 40 | 50% | 10 | 2 |"
    assert row in str(Results.load(Path("saved.json")))


def test_eole_gets_the_model_and_batches_of_the_workload():
    options = WORKLOADS["G1"].options | {"seed": 1, "report_every": 1, "save_model": "m"}
    config = eole_config(options, "joined")
    for name in ("layers", "hidden_size", "heads", "transformer_ff"):
        assert config["model"][name] == options[name]
    for name in ("batch_size", "dropout", "attention_dropout", "label_smoothing", "optim"):
        assert config["training"][name] == options[name]


def test_joined_lines_stay_parallel():
    Path("train.en").write_text("a\nb\nc\n")
    Path("train.de").write_text("A\nB\nC\n")
    write_joined_data(Path())
    assert [line.upper() for line in read_lines(Path("joined.en"))] == read_lines(Path("joined.de"))


def test_the_race_takes_each_toolkits_best_points_and_interpolates_between_them():
    scores = [(8, 34), (2, 20), (5, 19), (4, 28)]
    points = [Point("a", "run", "m.pt", minutes, {"val": bleu}) for minutes, bleu in scores]
    curve = curves.best_so_far(points, "val")["a"]
    assert curve == [(2, 20), (4, 28), (8, 34)]
    assert curves.time_to(31, curve).startswith("6.0 minutes")
    assert curves.time_to(10, curve).startswith("at most 2.0")
    assert curves.time_to(40, curve).startswith("not reached")


def test_a_longer_run_of_the_peer_decays_later():
    recipe = {"train_steps": 100, "start_decay_steps": 70, "decay_steps": 5, "warmup_steps": 20}
    longer = {"train_steps": 200, "start_decay_steps": 140, "decay_steps": 10, "warmup_steps": 20}
    assert stretched(recipe, 200) == longer
