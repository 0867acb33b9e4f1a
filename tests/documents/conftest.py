import random
from contextlib import chdir

import pytest

from onmtlite import Translator
from tests.helpers import run, write_lines

SUBJECTS = {"A man": "Ein Mann", "A woman": "Eine Frau", "The dog": "Der Hund", "My child": "Mein Kind"}
VERBS = {"sees": "sieht", "finds": "findet", "holds": "hält", "likes": "mag"}
OBJECTS = {
    "a book": "ein Buch",
    "a bike": "ein Fahrrad",
    "the house": "das Haus",
    '"water"': '"Wasser"',
    "12 cats": "12 Katzen",
    "35 cats": "35 Katzen",
    "%s": "%s",
}


@pytest.fixture(scope="session")
def phrasebook(tmp_path_factory):
    """A model that a preset trained on three-part sentences, which it translates without fault."""
    folder, rng = tmp_path_factory.mktemp("phrasebook"), random.Random(0)
    pairs = [[rng.choice(list(own.items())) for own in (SUBJECTS, VERBS, OBJECTS)] for _ in range(600)]
    for side, name in enumerate(("en", "de")):
        write_lines(folder / name, (" ".join(part[side] for part in pair) + "." for pair in pairs))
    with chdir(folder):
        run(
            "train -train_src en -train_tgt de -preset tiny -subword_vocab_size 420 -layers 1 "
            "-hidden_size 32 -transformer_ff 64 -dropout 0 -batch_size 400 -warmup_steps 10 "
            "-train_steps 120 -model_dtype fp32 -seed 1 -save_model m"
        )
    return folder / "m_step_120.pt"


@pytest.fixture(scope="session")
def translator(phrasebook):
    return Translator.load(phrasebook, beam_size=2, max_length=30)
