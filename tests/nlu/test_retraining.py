"""Fingerprints and fine-tuning."""

from pathlib import Path

import pytest

from onmtlite.nlu import Component, Interpreter, Trainer, train, train_project
from tests.helpers import call, refused, run
from tests.nlu.assistant import (
    DATA,
    FAQ,
    FEATURES,
    QUICK,
    SELECTOR,
    config,
    edit,
    error_of,
    write,
    write_project,
)

DIET = {"name": "DIETClassifier", "epochs": 2}
THANKS = "nlu:\n- intent: thanks\n  examples: |\n    - thank you\n    - many thanks\n"


class ResponseReader(Component):
    def uses(self):
        return {"responses"}


def dry_run(flags=""):
    return call(f"nlu train --dry-run {flags}")[0]


def models():
    return sorted(Path("models").iterdir())


def intent(path, text):
    return Interpreter.load(path).parse(text)["intent"]["name"]


def test_only_a_change_of_content_trains_again():
    write_project()
    write("data/more.md", "## lookup:city\ntowns.txt\n")
    write("towns.txt", "Bergen\n")
    assert dry_run() == 2
    assert not Path("models").exists()
    run("nlu train")
    edit("data/nlu.yml", "nlu:\n", "# a comment\nnlu:\n\n")
    edit("config.yml", '"CountVectorsFeaturizer"', '"CountVectorsFeaturizer", "min_ngram": 1')
    Path("data/nlu.yml").rename("data/renamed.yml")
    assert (dry_run(), dry_run("--force"), dry_run("--persist-nlu-data")) == (0, 8, 2)
    assert dry_run("--fixed-model-name other") == 2
    assert "up to date" in run("nlu train")
    assert len(models()) == 1
    for path, old, new in [
        ("towns.txt", "Bergen", "Bodø"),
        ("data/renamed.yml", "hi there", "hey there"),
        ("config.yml", '"min_ngram": 1', '"max_ngram": 2'),
    ]:
        edit(path, old, new)
        assert dry_run() == 2
        run("nlu train")
    run("nlu train --force")
    assert len(models()) == 5


def test_an_edited_dictionary_is_noticed():
    zh = config({"name": "JiebaTokenizer", "dictionary_path": "words"}, language="zh")
    write("words/own.txt", "云计算 5\n")
    model, _ = train_project(zh, write("a.yml", DATA))
    assert train_project(zh, "a.yml", dry_run=True) == (model, 0)
    write("words/own.txt", "云存储 5\n")
    assert train_project(zh, "a.yml", dry_run=True) == (None, 2)


def test_an_edited_response_reaches_the_model_without_training():
    write_project(*QUICK, SELECTOR)
    examples, responses = FAQ.split("responses:")
    write("data/faq.yml", examples)
    write("domain.yml", f"intents: [faq]\nresponses:{responses}")
    run("nlu train")
    before = Interpreter.load("models").model_id
    edit("domain.yml", "Nine to five.", "Always.")
    assert dry_run() == 4
    assert "Trained" not in run("nlu train")
    interpreter = Interpreter.load("models")
    answer = interpreter.parse("opening hours")["response_selector"]["default"]["response"]
    assert answer["responses"] == [{"text": "Always."}]
    assert (dry_run(), interpreter.model_id != before) == (0, True)


def test_responses_that_are_learned_from_do_count():
    learning = config(*QUICK, f"{__name__}.ResponseReader")
    train_project(learning, files := [write("a.yml", DATA), write("b.yml", FAQ)])
    edit("b.yml", "Nine to five.", "Always.")
    assert train_project(learning, files, dry_run=True).code == 6


def test_a_damaged_model_is_trained_again():
    write_project()
    run("nlu train --fixed-model-name m")
    write("models/m.pt", "cut")
    run("nlu train --fixed-model-name m")
    assert intent("models/m", "hello") == "greet"


def test_fine_tuning_adds_intents_and_can_be_repeated():
    write_project(*FEATURES, DIET)
    run("nlu train")
    write("data/thanks.yml", THANKS)
    edit("config.yml", '"epochs": 2', '"epochs": 4')
    assert "2 epochs" in run("nlu train --finetune --epoch-fraction 0.3")
    write("data/sorry.yml", THANKS.replace("thanks", "sorry").replace("thank you", "so sorry"))
    run("nlu train --finetune models --fixed-model-name last")
    texts = {"many thanks": "thanks", "so sorry": "sorry", "hello there": "greet", "bye for now": "bye"}
    assert {text: intent("models/last.pt", text) for text in texts} == texts


def test_fine_tuning_on_some_intents_is_refused_with_the_true_reason():
    write_project()
    run("nlu train")
    message = refused(f"nlu train --finetune -u {write('thanks.yml', THANKS)}")
    assert "no examples of 3 of the intents" in message
    assert "(book, bye, greet)" in message
    assert len(models()) == 1


def test_a_model_that_kept_its_data_keeps_its_intents_and_entities():
    train(config(), write("a.yml", DATA), "models", persist_nlu_training_data=True)
    _, interpreter, _ = train(config(), write("b.yml", THANKS), model_to_finetune="models")
    assert interpreter.parse("thank you")["intent"]["name"] == "thanks"
    result = interpreter.parse("book a ticket to nyc")
    assert (result["intent"]["name"], result["entities"][0]["value"]) == ("book", "New York")


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (config(language="de"), "its language is en, not de"),
        (config(*QUICK[:-1]), "its pipeline is"),
        (config(QUICK[0], {"name": QUICK[1], "max_ngram": 2}, *QUICK[2:]), "max_ngram was 1, and is now 2"),
    ],
)
def test_fine_tuning_names_what_differs_in_the_config(other, cause):
    train(config(), write("a.yml", DATA), "models")
    assert cause in error_of(Trainer, other, model_to_finetune="models")


def test_kept_examples_last_through_every_fine_tuning():
    train(config(), write("a.yml", DATA), "models", persist_nlu_training_data=True)
    for text in ("howdy", "yo"):
        more = write("b.yml", f"nlu:\n- intent: greet\n  examples: |\n    - {text}\n")
        _, interpreter, _ = train(config(), more, "models", model_to_finetune="models")
    for text in ("good morning", "howdy", "yo"):
        assert interpreter.parse(text)["intent"]["name"] == "greet"


def test_examples_that_fine_tuning_will_forget_are_named():
    write_project()
    run("nlu train")
    edit("data/nlu.yml", "    - good morning\n", "")
    assert "will be forgotten: greet." in run("nlu train --finetune")


def test_the_function_that_always_trains_refuses_a_dry_run():
    assert "train_project" in error_of(train, config(), write("a.yml", DATA), dry_run=True)
