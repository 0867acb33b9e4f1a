"""The trainable intent classifiers, and the response selector."""

import json
import logging
import os
import subprocess
import sys
import tracemalloc
import unicodedata
from contextlib import chdir
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from onmtlite.errors import UserError
from onmtlite.nlu.components.neural import DIETClassifier
from onmtlite.nlu.components.patterns import RegexEntityExtractor
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.learning.features import token_blocks
from onmtlite.nlu.learning.tags import Sentences
from onmtlite.nlu.pipeline_config import default_pipeline
from tests.helpers import ROOT
from tests.nlu.components.pipelines import (
    CHARACTERS,
    CITIES,
    TRAVEL,
    WORDS,
    assert_same_states,
    data_of,
    found,
    processed,
    small,
    trained,
    trainer_of,
)

UNSEEN = {"book": "a ticket from Rome to Oslo", "weather": "will it be warm in Lima", "greet": "hello to you"}
FAQ = {
    "faq/hours": ["when do you open", "opening hours", "when do you close"],
    "faq/price": ["how much is it", "what is the price", "is it expensive"],
    "chat/name": ["who are you", "what is your name"],
}


class Marking(DIETClassifier):
    def process(self, message, **context):
        super().process(message, **context)
        message.set("marked", message.get("intent")["name"], add_to_output=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("default")):
        trainer = trainer_of(default_pipeline("en"))
        trainer.train(data_of(TRAVEL))
        return trainer.persist(folder / "models")


@pytest.fixture(scope="module")
def default(model):
    return Interpreter.load(model)


LINEAR = [
    "LogisticRegressionClassifier",
    {"name": "LogisticRegressionClassifier", "solver": "liblinear"},
    {"name": "SklearnIntentClassifier", "C": [1, 10], "kernels": ["linear", "rbf"]},
]
NEURAL = [
    small(),
    small(encoder_type="cnn"),
    small(encoder_type="transformer", number_of_transformer_layers=1, number_of_attention_heads=2),
]


@pytest.mark.parametrize(
    ("classifier", "intents"),
    [*product(LINEAR + NEURAL, [list(TRAVEL)]), *product(LINEAR + NEURAL[:1], [["book", "greet"]])],
)
def test_a_classifier_learns_and_survives_saving(classifier, intents):
    trainer = trainer_of([*WORDS, classifier])
    fresh = trainer.train(data_of({intent: TRAVEL[intent] for intent in intents}))
    loaded = Interpreter.load(trainer.persist("models"))
    for intent in intents:
        parse = loaded.parse(UNSEEN[intent])
        confidences = [own["confidence"] for own in parse["intent_ranking"]]
        assert parse == fresh.parse(UNSEEN[intent])
        assert (
            parse["intent"] == parse["intent_ranking"][0] == {"name": intent, "confidence": max(confidences)}
        )
        assert len(confidences) == len(intents) and sum(confidences) <= 1 + 1e-6


@pytest.mark.parametrize(
    "name", ["DIETClassifier", "LogisticRegressionClassifier", "SklearnIntentClassifier"]
)
def test_one_retrieval_intent_gives_a_working_model(name, caplog):
    faq = {key: examples for key, examples in FAQ.items() if key.startswith("faq/")}
    trainer = trainer_of([*WORDS, name, small("ResponseSelector", epochs=1), "FallbackClassifier"])
    trainer.train(data_of(faq))
    interpreter = Interpreter.load(trainer.persist("models"))
    parse = interpreter.parse("opening hours")
    assert parse["intent"]["name"] == "faq"
    assert parse["response_selector"]["default"]["response"]["intent_response_key"] == "faq/hours"
    assert interpreter.parse("qwrt zxcv")["intent"]["name"] == "nlu_fallback"
    assert "ERROR" not in caplog.text


def test_the_ranking_can_be_cut_and_renormalized():
    parse = trained([*WORDS, small(ranking_length=2, renormalize_confidences=True)]).parse("hello Lima")
    assert len(parse["intent_ranking"]) == 2
    assert sum(own["confidence"] for own in parse["intent_ranking"]) == pytest.approx(1)


def test_a_classifier_reads_only_the_featurizers_that_it_names():
    alone = trained([*WORDS, small(epochs=2)])
    beside = trained([*WORDS, CHARACTERS | {"alias": "characters"}, small(epochs=2, featurizers=[WORDS[1]])])
    assert alone.parse("fly to Oslo") == beside.parse("fly to Oslo")


@pytest.mark.parametrize(
    "featurizers", [["RegexFeaturizer"], ["RegexFeaturizer", "LexicalSyntacticFeaturizer"]]
)
def test_featurizers_that_say_nothing_of_the_sentence_are_enough(featurizers):
    parse = trained([WORDS[0], *featurizers, small(epochs=5)]).parse("will it rain in Lima")
    assert parse["intent"]["name"] == "weather"


def test_either_task_can_be_turned_off():
    text = "will it rain in Lima"
    assert trained([*WORDS, small(entity_recognition=False)]).parse(text)["entities"] == []
    parse = trained([*WORDS, small(intent_classification=False)]).parse(text)
    assert (parse["intent"]["name"], found(parse)) == (None, [("Lima", "city")])


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"encoder_type": "lstm"}, "brnn"),
        ({"encoder_options": {"enc_layer": 1}}, "Did you mean enc_layers"),
        ({"encoder_type": "transformer", "number_of_attention_heads": 5}, "heads"),
        ({"learning_rate": 1e20}, "diverged"),
    ],
)
def test_an_impossible_network_gets_one_clear_error(parameters, complaint):
    with pytest.raises(UserError, match=complaint):
        trained([*WORDS, small(**parameters)])


@given(st.text(min_size=1).filter(str.strip))
@example("🙂")
@example("\ud800 to  Oslo\n")
@example("fly to Oslo " * 100)
def test_every_string_gets_a_well_formed_result(default, text):
    parse = default.parse("." + text)
    json.dumps(parse, allow_nan=False)
    assert all(0 <= own["confidence"] <= 1 for own in parse["intent_ranking"])
    for own in parse["entities"]:
        covered = unicodedata.normalize("NFC", parse["text"][own["start"] : own["end"]])
        spelt = {city.lower(): city for city in CITIES}.get(covered.lower(), covered)  # by the synonym mapper
        assert own["value"] == spelt != ""


def batch_of(model, message):
    return Sentences([model.splitter.split(message)], [len(message.tokens)], token_blocks([message]))


def test_the_network_learns_intents_and_roles_without_the_linear_halves(default):
    model = next(one.model for one in default.pipeline if one.name == "DIETClassifier")
    deep, message = model.deep, processed(default, "fly from Lima to Perth")
    states = deep.encode(batch := batch_of(model, message))
    label = deep.intent_scores(states, batch.lengths)[0].argmax()
    assert model.labels[label] == "book"
    scores, _ = deep.tag_scores(states, batch.lengths, np.eye(len(model.labels), dtype=np.float32)[[label]])
    crf = deep.scheme.crf(deep.weights["transitions"])
    [entities] = deep.scheme.entities([message], batch.subtokens, scores, crf, True)
    assert [(own["value"], own["role"]) for own in entities] == [("Lima", "from"), ("Perth", "to")]


def test_unknown_text_falls_back_and_known_text_does_not(default):
    for text in ["osifhaskdnkauer", "qwrt zxcv plmk", "my card payment was declined twice", "🙂"]:
        assert default.parse(text)["intent"]["name"] == "nlu_fallback"
    for intent, text in [*UNSEEN.items(), ("book", "fly from Timbuktu to Ouagadougou"), ("greet", "helloo")]:
        assert default.parse(text)["intent"]["name"] == intent


@pytest.mark.parametrize("encoder", ["brnn", "cnn"])
def test_the_same_data_gives_the_same_model_unless_the_seed_differs(encoder):
    pipeline, generator = [*WORDS, CHARACTERS, small(encoder_type=encoder)], torch.get_rng_state()
    first = trained(pipeline)
    assert torch.equal(torch.get_rng_state(), generator)
    torch.rand(5)
    assert_same_states(first, trainer_of(pipeline).train(data_of(TRAVEL), num_threads=1))
    assert trained([*pipeline[:-1], pipeline[-1] | {"random_seed": 7}]).parse("hi") != first.parse("hi")


def test_features_stay_sparse_and_training_shows_progress(caplog):
    caplog.set_level(logging.INFO, "onmtlite")
    interpreter = trained([*WORDS, CHARACTERS, "LexicalSyntacticFeaturizer", small(epochs=5)])
    assert all(features.is_sparse for features in processed(interpreter, "hello").features)
    assert "DIETClassifier: 5 epochs" in caplog.text and "100% done" in caplog.text


def test_the_default_pipeline_trains_and_parses_without_a_heavy_library():
    data_of({intent: examples[:2] for intent, examples in TRAVEL.items()})
    program = (
        "import sys; from onmtlite.nlu import Interpreter, train; "
        "parse = Interpreter.load(train({}, 'nlu.yml', 'models')[2]).parse('hello'); "
        "print(parse['intent']['name'], {'torch', 'sklearn', 'matplotlib', 'jieba'} & {*sys.modules})"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"greet set()\n"


def test_a_subclass_that_overrides_process_sees_every_message_of_a_batch():
    interpreter = trained([*WORDS, small(f"{__name__}.Marking", epochs=1)])
    assert [own["marked"] for own in interpreter.parse_many(["hello", "fly to Oslo"])] == ["greet", "book"]


def input_vectors(interpreter, text):
    model, message = interpreter.pipeline[-1].model, processed(interpreter, text)
    tables = model.deep.weights["sparse"], model.deep.weights["dense"]
    return model.deep.inputs.embed(batch_of(model, message), *tables).ravel()


def test_fine_tuning_starts_from_the_old_weights_and_adds_labels_and_words():
    pipeline = [*WORDS, "RegexFeaturizer", CHARACTERS, small(epochs=10)]
    trainer = trainer_of(pipeline)
    old, model = trainer.train(data_of(TRAVEL)), trainer.persist("first")
    more = {"eat": ["order a [pizza](food)", "order some [soup](food)", "order [rice](food) now"], **TRAVEL}
    foods = {"food": ["pizza", "soup", "rice"]}

    barely = trainer_of(pipeline, model_to_finetune=model, finetuning_epoch_fraction=0.01).train(
        data_of(more, lookup=foods)
    )
    roles = found(barely.parse("fly from Oslo to Lima"), "role")
    assert roles == [("Oslo", "city", "from"), ("Lima", "city", "to")]
    before, after = (own.pipeline[-1].model.deep for own in (old, barely))
    np.testing.assert_allclose(before.weights["mix.weight"], after.weights["mix.weight"], atol=0.1)
    vectors = [input_vectors(own, "fly to Lima") for own in (old, barely)]
    assert np.corrcoef(*vectors)[0, 1] > 0.9

    for folder in ("second", "third"):
        trainer = trainer_of(pipeline, model_to_finetune=model, finetuning_epoch_fraction=0.5)
        trainer.train(data_of(more, lookup=foods))
        model = trainer.persist(folder)
    tuned = Interpreter.load(model)
    assert found(tuned.parse("order a pizza")) == [("pizza", "food")]
    for intent, text in [*UNSEEN.items(), ("eat", "order soup")]:
        assert tuned.parse(text)["intent"]["name"] == intent


def test_response_selectors():
    data = data_of(TRAVEL | FAQ)
    data.responses["utter_faq/hours"] = [{"text": "Nine to five."}]
    selectors = [small("ResponseSelector", retrieval_intent=intent) for intent in (None, "faq", "chat")]
    trainer = trainer_of([*WORDS, *selectors])
    trainer.train(data)
    selections = Interpreter.load(trainer.persist("models")).parse("when are you open")["response_selector"]
    assert selections.pop("all_retrieval_intents") == ["chat", "faq"]
    assert {name: len(own["ranking"]) for name, own in selections.items()} == {
        "default": 3,
        "faq": 2,
        "chat": 1,
    }
    assert selections["faq"]["response"] == {
        "responses": [{"text": "Nine to five."}],
        "confidence": selections["faq"]["ranking"][0]["confidence"],
        "intent_response_key": "faq/hours",
        "utter_action": "utter_faq/hours",
    }


def test_a_selector_without_retrieval_intents_answers_nothing(default):
    nothing = {
        "responses": None,
        "confidence": 0.0,
        "intent_response_key": None,
        "utter_action": "utter_None",
    }
    wanted = {"all_retrieval_intents": [], "default": {"response": nothing, "ranking": []}}
    assert default.parse("hi")["response_selector"] == wanted


def test_training_never_holds_the_features_densely():
    words = [f"w{number}x" for number in range(4000)]
    intents = {
        name: [" ".join(words[at : at + 20]) for at in range(first, len(words), 40)]
        for name, first in (("a", 0), ("b", 20))
    }
    trained([*WORDS, small(epochs=1)])  # so that imports do not count
    tracemalloc.start()
    try:
        trained([*WORDS, small(epochs=1)], intents)
        assert tracemalloc.get_traced_memory()[1] < len(words) ** 2 * 4 / 3
    finally:
        tracemalloc.stop()


def test_bare_names_and_codes_are_in_scope_if_the_examples_have_such():
    answers = {
        "name": [f"[{name}](name)" for name in ("Maria", "Tom", "Yusuf", "Chloe", "Ingrid", "Ravi")],
        "code": [f"[{code}](code)" for code in ("AB1234", "CD5678", "EF9012", "GH3456")],
    }
    intents = {"greet": TRAVEL["greet"], "weather": TRAVEL["weather"], **answers}
    interpreter = trainer_of(default_pipeline("en")).train(data_of(intents))
    parses = interpreter.parse_many(["Zbigniew", "QX4471", "qwrtzx"])
    assert [own["intent"]["name"] for own in parses] == ["name", "code", "nlu_fallback"]


def test_known_words_in_a_text_far_from_every_example_lower_the_confidence(default):
    model = next(one.model for one in default.pipeline if one.name == "DIETClassifier")
    messages = list(
        default.process(["will it be a problem to cancel my order", "will it rain in Lima today"])
    )
    near, without = (
        own.predict(messages, ())[0].max(axis=1) for own in (model, replace(model, neighbours=None))
    )
    assert near[0] < 0.3 < without[0] and near[1] >= without[1] > 0.9


def test_an_intent_s_name_is_one_more_example_unless_an_example_has_its_text():
    intents = {
        "CancelOrder": ["i do not want it", "take it back"],
        "track_parcel": ["where is it", "has it left"],
        "stop": ["be quiet", "enough"],
        "deny": ["no", "stop"],
    }
    interpreter = trained([*WORDS, CHARACTERS, small()], intents)
    parses = list(interpreter.parse_many(["cancelling orders", "track my parcel", "stop"]))
    assert [own["intent"]["name"] for own in parses] == ["CancelOrder", "track_parcel", "deny"]
    assert parses[2]["intent"]["confidence"] > 0.9


def test_featurizing_the_names_asks_no_extractor(monkeypatch):
    asked = []
    monkeypatch.setattr(RegexEntityExtractor, "process", lambda _, message, **__: asked.append(message.text))
    pipeline = ["WhitespaceTokenizer", "RegexEntityExtractor", "CountVectorsFeaturizer", small()]
    trained(pipeline, lookup={"city": CITIES}).parse("hello")
    assert asked == ["hello"]


def test_what_a_pattern_matches_counts_as_known():
    answers = {"inform": ["[AB1234](code)", "[CD5678](code)", "[EF9012](code)", "[GH3456](code)"]}
    pipeline = [*WORDS, "RegexFeaturizer", CHARACTERS, small(), "FallbackClassifier"]
    interpreter = trained(pipeline, TRAVEL | answers, regex={"code": [r"[A-Z]{2}\d{4}"]})
    assert interpreter.parse("QX4471")["intent"]["name"] == "inform"
    assert interpreter.parse("qwrt zxcv")["intent"]["name"] == "nlu_fallback"


@pytest.mark.parametrize("classifier", ["LogisticRegressionClassifier", "SklearnIntentClassifier"])
def test_linear_classifiers_doubt_gibberish(classifier):
    interpreter = trained([*WORDS, CHARACTERS, classifier, "FallbackClassifier"])
    assert interpreter.parse("qwrt zxcv plmk")["intent"]["name"] == "nlu_fallback"
    assert interpreter.parse("will it rain in Timbuktu")["intent"]["name"] == "weather"


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_composed_and_decomposed_accents_parse_alike(form):
    examples = ["un café à [Orléans](city) svp", "un thé à [Nîmes](city) svp", "un café à [Sète](city)"]
    intents = {"order": [unicodedata.normalize(form, own) for own in examples], "greet": TRAVEL["greet"]}
    lookup = {"city": [unicodedata.normalize(form, "Béziers")]}
    interpreter = trained([*WORDS, small(), "RegexEntityExtractor"], intents, lookup=lookup)
    for city in ("Orléans", "Béziers"):
        texts = [unicodedata.normalize(typed, f"un thé à {city} svp") for typed in ("NFC", "NFD")]
        composed, decomposed = map(interpreter.parse, texts)
        assert (composed["intent"], decomposed["text"]) == (decomposed["intent"], texts[1])
        assert found(decomposed, "value") == [(unicodedata.normalize("NFD", city), "city", city)]
        assert [texts[1][start:end] for start, end in decomposed["text_tokens"]] == texts[1].split()


def test_a_trainer_can_train_again():
    trainer = trainer_of([*WORDS, "LogisticRegressionClassifier"])
    first = trainer.train(data_of(TRAVEL))
    before, other = first.parse("hello there"), {"a": ["there now", "now now"], "b": ["hello", "hello you"]}
    assert_same_states(
        trainer.train(data_of(other)), trained([*WORDS, "LogisticRegressionClassifier"], other)
    )
    assert Interpreter.load(trainer.persist("models")).parse("hello")["intent"]["name"] == "b"
    assert first.parse("hello there") == before


@pytest.mark.parametrize(
    "learner", ["CRFEntityExtractor", small(intent_classification=False, entity_recognition=False)]
)
def test_a_pipeline_that_would_learn_nothing_is_refused(learner):
    with pytest.raises(UserError, match="nothing to train"):
        trained([*WORDS, learner], {"greet": TRAVEL["greet"], "bye": ["bye", "so long"]})


def test_names_and_features_that_the_data_lacks_are_reported(caplog):
    crf = {
        "name": "CRFEntityExtractor",
        "features": [["text_dense_features", "word3"]],
        "split_entities_by_comma": {"citty": False},
    }
    pipeline = [*WORDS, crf, "RegexEntityExtractor", small("ResponseSelector", retrieval_intent="faqs")]
    trained(pipeline, TRAVEL | FAQ, regex={"city": ["Oslo"], "zip": ["[0-9]+"]})
    for warning in ("Did you mean city?", "Did you mean faq?", "without a dense", "does not seek zip"):
        assert warning in caplog.text


def test_unseen_words_keep_their_character_ngrams():
    plain, with_token = (trained([WORDS[0], CHARACTERS | more]) for more in ({}, {"OOV_token": "oov"}))
    features = [processed(own, "helloo").features[0].sentence.toarray() for own in (plain, with_token)]
    np.testing.assert_equal(*features)
