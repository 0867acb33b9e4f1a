"""Which checkpoint a prefix stands for."""

from pathlib import Path

import pytest

from onmtlite.errors import UserError
from onmtlite.io import container
from onmtlite.io.checkpoint_names import find_checkpoint


def write_run(folder, best=2, **options):
    for step in (2, 10):
        training = {"best_saved": best and {"step": best, "ppl": 44.0}, "options": options}
        container.write(folder / f"m_step_{step}.pt", {"training": training}, {})
    return str(folder / "m")


def test_a_prefix_is_the_newest_and_the_log_names_a_better_one(tmp_path, caplog):
    prefix = write_run(tmp_path)
    assert find_checkpoint(prefix) == f"{prefix}_step_10.pt"
    assert f"{prefix}_step_2.pt, with perplexity 44; to use it, give {prefix}:best" in caplog.text
    assert find_checkpoint(f"{prefix}:best") == f"{prefix}_step_2.pt"


def test_the_prefix_of_a_run_that_ends_on_its_best_is_that_one(tmp_path):
    prefix = write_run(tmp_path, end_on_best=True)
    assert find_checkpoint(prefix) == f"{prefix}_step_2.pt"


@pytest.mark.parametrize(("best", "cause"), [(None, "records no validation"), (5, "m_step_5.pt is gone")])
def test_a_missing_best_is_explained(tmp_path, best, cause):
    prefix = write_run(tmp_path, best)
    assert find_checkpoint(prefix) == f"{prefix}_step_10.pt"
    with pytest.raises(UserError, match=cause):
        find_checkpoint(f"{prefix}:best")


def test_files_and_pretrained_models_keep_their_names(tmp_path):
    prefix = write_run(tmp_path)
    Path(prefix).mkdir()
    Path(prefix, "config.json").write_text("{}")
    for name in (prefix, f"{prefix}_step_2.pt", "hf://google-t5/t5-small", str(tmp_path / "absent")):
        assert find_checkpoint(name) == name
