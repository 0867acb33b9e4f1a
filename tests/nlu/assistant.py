"""A tiny project, and a pipeline that learns it at once."""

import json
import logging
from contextlib import contextmanager
from pathlib import Path

import pytest

from onmtlite.errors import UserError

DATA = """\
version: "3.1"
nlu:
- intent: greet
  examples: |
    - hello
    - hello there
    - hi there
    - good morning
- intent: book
  examples: |
    - book a seat to [Oslo](city)
    - book a ticket to [Rome](city)
    - a ticket to [nyc](city:New York) please
    - a seat to [Rome](city) please
- intent: bye
  examples: |
    - bye
    - bye for now
    - goodbye and bye
    - see you later
- lookup: city
  examples: |
    - Oslo
    - Rome
    - nyc
"""
FAQ = """\
nlu:
- intent: faq/hours
  examples: |
    - when are you open
    - opening hours
- intent: faq/price
  examples: |
    - what does it cost
    - what is the price
responses:
  utter_faq/hours:
  - text: Nine to five.
  utter_faq/price:
  - text: Nothing.
"""
FEATURES = ["WhitespaceTokenizer", "CountVectorsFeaturizer"]
QUICK = [*FEATURES, "LogisticRegressionClassifier", "RegexEntityExtractor", "EntitySynonymMapper"]
SELECTOR = {"name": "ResponseSelector", "epochs": 2}


def config(*steps, language="en"):
    pipeline = [{"name": step} if isinstance(step, str) else step for step in steps or QUICK]
    return {"language": language, "pipeline": pipeline}


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return path


def write_project(*steps):
    write("config.yml", json.dumps(config(*steps), indent=1))
    write("data/nlu.yml", DATA)


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    write(path, text.replace(old, new))


def read_json(path):
    return json.loads(Path(path).read_bytes())


def roughly(results):
    """Equal but for rounding, as the size of a batch decides the order of a matmul's sums."""
    return json.loads(json.dumps(results), parse_float=lambda number: pytest.approx(float(number), abs=1e-5))


def contents(data):
    """All that the data says, in a form that compares."""
    examples = sorted(json.dumps(example.data, sort_keys=True) for example in data.training_examples)
    regexes = sorted(data.regex_features, key=lambda regex: regex["name"])
    return examples, data.entity_synonyms, regexes, data.lookup_tables


def error_of(function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except UserError as error:
        return str(error)
    raise AssertionError("it was accepted")


@contextmanager
def warnings_logged():
    """A list that fills with the library's warnings."""
    handler, lines = logging.Handler(logging.WARNING), []
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("onmtlite").addHandler(handler)
    try:
        yield lines
    finally:
        logging.getLogger("onmtlite").removeHandler(handler)
