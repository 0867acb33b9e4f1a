"""Small data, and short ways to train on it."""

import json
from itertools import product
from pathlib import Path

import numpy as np

from onmtlite.nlu.formats import load_data
from onmtlite.nlu.message import Message
from onmtlite.nlu.trainer import Trainer

CITIES = ["Oslo", "Lima", "New York", "Cairo", "San Jose", "Perth"]
TRIPS = [(first, second) for first, second in product(CITIES, repeat=2) if first != second]


def city(name, role):
    return f"[{name}]{json.dumps({'entity': 'city', 'role': role})}"


TRAVEL = {
    "book": [
        *(f"fly from {city(first, 'from')} to {city(second, 'to')}" for first, second in TRIPS[::4]),
        *(
            f"a ticket to {city(first, 'to')} from {city(second, 'from')} please"
            for first, second in TRIPS[1::4]
        ),
    ],
    "weather": [
        *(f"will it rain in [{name}](city)" for name in CITIES),
        *(f"how warm is [{name}](city) today" for name in CITIES[:4]),
    ],
    "greet": ["hello", "hello there", "good morning", "hi", "hi there", "good evening to you"],
}

WORDS = ["WhitespaceTokenizer", "CountVectorsFeaturizer"]
CHARACTERS = {"name": "CountVectorsFeaturizer", "analyzer": "char_wb", "max_ngram": 4}


def small(name="DIETClassifier", **parameters):
    """A network that trains in a moment. The linear halves know such data without it."""
    return {"name": name, "epochs": 3, "encoder_options": {"enc_hid_size": 32}, **parameters}


def data_of(intents, **blocks):
    """From intents and their examples, and likewise `lookup=`, `regex=` and `synonym=`."""
    lines = ["nlu:"]
    for kind, named in {"intent": intents, **blocks}.items():
        for name, examples in named.items():
            lines += [f"- {kind}: {name}", "  examples: |", *(f"    - {example}" for example in examples)]
    Path("nlu.yml").write_text("\n".join(lines) + "\n", "utf-8")
    return load_data("nlu.yml")


def trainer_of(pipeline, language="en", **settings):
    steps = [{"name": step} if isinstance(step, str) else step for step in pipeline]
    return Trainer({"language": language, "pipeline": steps}, **settings)


def trained(pipeline, intents=TRAVEL, language="en", **blocks):
    return trainer_of(pipeline, language).train(data_of(intents, **blocks))


def processed(interpreter, text) -> Message:
    return next(interpreter.process([text]))


def found(parse, *keys):
    """Each entity's text and type, then its values for `keys`."""
    entities = sorted(parse["entities"], key=lambda entity: entity["start"])
    return [
        (parse["text"][own["start"] : own["end"]], own["entity"], *map(own.get, keys)) for own in entities
    ]


def assert_same_states(first, second):
    for one, other in zip(first.pipeline, second.pipeline, strict=True):
        assert json.dumps(one.state()[0]) == json.dumps(other.state()[0])
        np.testing.assert_equal(dict(one.state()[1]), dict(other.state()[1]))
