from contextlib import chdir

import pytest

from tests.helpers import SMALL_TRANSFORMER, run, write_reversal
from tests.media import write_media


@pytest.fixture(scope="session")
def media_models(tmp_path_factory):
    """A folder with the prefixes `img` and `audio`, each trained for one step, and their files."""
    folder = tmp_path_factory.mktemp("media")
    flags = f"{SMALL_TRANSFORMER} -train_steps 1 -conv_channels 4 4"
    with chdir(folder):
        for kind in ("img", "audio"):
            write_reversal("t", 4)
            write_media("t", kind)
            run(f"preprocess -data_type {kind} -train_src t.src -train_tgt t.tgt -save_data {kind}-data")
            run(f"train {flags} -data {kind}-data -save_model {kind}")
    return folder
