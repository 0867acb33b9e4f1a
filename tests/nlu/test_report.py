"""report.html: mislabelled examples, overlapping intents, and the fallback's threshold."""

import json
from html.parser import HTMLParser
from itertools import product
from pathlib import Path

from onmtlite.nlu import Message, TrainingData, write_data
from onmtlite.nlu.evaluation.audit import audit
from onmtlite.nlu.evaluation.thresholds import FallbackTradeOff
from tests.helpers import run
from tests.nlu.assistant import QUICK, config, write

STARTS = ["", "please ", "now ", "just ", "could you ", "go and ", "quickly "]
TOPICS = {
    "music": ["play a song", "play some jazz", "play that song again"],
    "alarm": ["set an alarm", "set my alarm for six", "cancel the alarm"],
    "lights": ["dim the lights", "turn the lights on", "lights off"],
}


def data_with(*more):
    examples = [
        (start + text, intent) for intent in TOPICS for start, text in product(STARTS, TOPICS[intent])
    ]
    return TrainingData([Message({"text": text, "intent": intent}) for text, intent in [*examples, *more]])


def test_clean_data_has_no_suspects_and_swapped_labels_are_found():
    assert (audit(data_with(), "en").suspects, audit(TrainingData(), "en").examples) == ([], 0)
    found = audit(data_with(("play a jazz song", "alarm"), ("set the alarm", "lights"), ("hi", "rare")), "en")
    named = {(own.example.text, own.likelier_intent) for own in found.suspects}
    assert named == {("play a jazz song", "music"), ("set the alarm", "alarm")}
    assert (found.examples, found.overlaps) == (65, [])


def test_intents_that_mean_the_same_overlap():
    twins = [(f"{start}{text} for me", "songs") for start, text in product(STARTS[:2], TOPICS["music"])]
    twins += [(f"{start}{text} for me", "music") for start, text in product(STARTS[2:], TOPICS["music"])]
    assert [overlap.intents for overlap in audit(data_with(*twins), "en").overlaps] == [("music", "songs")]


def test_the_suggested_threshold_costs_at_most_two_in_a_hundred():
    trade_off = FallbackTradeOff()
    trade_off.add("right", *(0.9,) * 45, 0.105, 0.205, 0.305)
    assert trade_off.suggestion() is None
    trade_off.add("right", *(0.9,) * 48)
    trade_off.add("wrong", 0.2, 0.2, 0.2, 0.8)
    trade_off.add("out of scope", 0.1, 0.3)
    assert trade_off.suggestion() == 0.3
    assert trade_off.fallback_shares(0.3) == {"right": 2 / 96, "wrong": 0.75, "out of scope": 0.5}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_stands_alone_and_shows_examples_as_text():
    odd = "play a <script>song</script> & jazz"
    write("config.yml", json.dumps(config(*QUICK[:3], "FallbackClassifier")))
    write_data(data_with(), "data/nlu.yml")
    write_data(data_with((odd, "alarm"), ("qwrt zxcv", "nlu_fallback")), "test.yml")
    run("nlu train")
    log = run("nlu test -u test.yml --no-plot")
    assert "100.0% of the examples that are out of scope" in log and "mislabelled (1)" in log
    page = Page("results/report.html")
    row = page.texts[page.texts.index(odd) :][:5]
    assert (row[1:3], row[4]) == (["alarm", "music"], "test.yml:49")
    assert "script" not in page.tags and {"right", "wrong", "out of scope", "suggested"} <= set(page.texts)
    run("nlu test -u test.yml --no-plot --no-audit")
    assert odd not in Page("results/report.html").texts
