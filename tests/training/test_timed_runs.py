"""-train_minutes, on a clock that gains a second at each reading."""

from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import regex

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.training import duration
from onmtlite.training.schedules import WarmupStableDecay
from onmtlite.training.validation import ValidationOptions, ValidationSchedule
from tests.helpers import SMALL_TRANSFORMER, refused, run


@pytest.fixture
def train(toy, monkeypatch):
    monkeypatch.setattr(duration, "time", SimpleNamespace(monotonic=count(100).__next__))
    schedule = "-learning_rate 0.1 -decay_method wsd -warmup_steps 2 -report_every 1"
    return f"train -data {toy}/data {SMALL_TRANSFORMER} -seed 1 -batch_size 8 {schedule}"


def rates(log):
    return [float(rate) for rate in regex.findall(r"lr: ([\d.]+)", log)]


def test_the_rate_rises_holds_and_ends_with_the_time(train):
    found = rates(run(f"{train} -train_minutes 0.2"))
    assert found == pytest.approx([0.05, *[0.1] * 6, *(n / 60 for n in (5, 4, 3, 2))], abs=1e-5)
    assert Checkpoint.open("model_step_11.pt").training["seconds"] == 12


def test_a_resumed_run_has_only_the_time_that_is_left(train, toy):
    whole = rates(run(f"{train} -train_minutes 0.2 -save_checkpoint_steps 8"))
    rest = rates(run(f"train -data {toy}/data -train_from model_step_8.pt -save_model rest -report_every 1"))
    assert rest == whole[7:]  # the update that was under way at the save had not been charged yet


def test_a_run_whose_time_is_up_goes_on_only_with_more(train):
    run(f"{train} -train_minutes 0.1")
    assert "already finished" in run(f"{train} -train_minutes 0.1 -train_from auto")
    assert "already had 0.1 minutes" in refused(f"{train} -train_minutes 0.1 -train_from model_step_5.pt")
    assert len(rates(run(f"{train} -train_minutes 0.2 -train_from model_step_5.pt"))) == 5


def test_with_steps_as_well_the_earlier_ends_it(train):
    assert rates(run(f"{train} -train_minutes 5 -train_steps 4")) == [0.05, 0.1, 0.1, 0.05]
    assert Path("model_step_4.pt").exists()


def test_linear_decay_follows_the_time(train):
    assert rates(run(f"{train} -train_minutes 0.1 -decay_method linear"))[-2:] == [0.05, 0.03333]


def test_a_schedule_that_ends_with_the_run_must_know_when(train):
    assert "-train_steps or -train_minutes" in refused(f"{train} -single_pass")


def test_wsd_over_steps():
    schedule = WarmupStableDecay(WarmupStableDecay.Options(warmup_steps=2, decay_share=0.4), 1, 10)
    assert [schedule(step) for step in range(1, 11)] == pytest.approx([0.5, *[1] * 6, 0.75, 0.5, 0.25])


def test_validations_are_spread_over_the_time_and_put_off_if_they_cost_too_much():
    def due(cost):
        clock, found = duration.Clock(1), []
        schedule = ValidationSchedule(ValidationOptions(valid_count=6, valid_time_share=0.1), 0, 0, clock)
        for clock.seconds in range(1, 61):
            if schedule.is_due(clock.seconds, clock):
                found.append(clock.seconds)
                schedule.note_cost(cost, clock)
        return found

    assert due(cost=0.5) == [10, 20, 30, 40, 50, 60]
    assert due(cost=3) == [10, 40, 60]
