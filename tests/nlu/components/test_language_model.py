"""LanguageModelFeaturizer, on a tiny random model."""

import json
from dataclasses import replace
from itertools import count
from pathlib import Path
from string import ascii_lowercase
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from onmtlite.errors import UserError
from onmtlite.models.layers.private_ops import has_int8_linear
from onmtlite.nlu.config.reading import RECOMMENDED_ENCODERS, load_config, with_pretrained
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.learning import contrastive, neighbours
from tests.helpers import call, refused, run
from tests.nlu.assistant import config, write
from tests.nlu.components.pipelines import (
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

transformers = pytest.importorskip("transformers")

PIPELINE = ["WhitespaceTokenizer", {"name": "LanguageModelFeaturizer", "model_weights": "./tiny"}]


def save_model(width=16, layers=1):
    pieces = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *ascii_lowercase,
        *map("##".__add__, ascii_lowercase),
    ]
    Path("tiny").mkdir(exist_ok=True)
    Path("tiny/vocab.txt").write_text("\n".join(pieces))
    sizes = {
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "max_position_embeddings": 64,
    }
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(pieces), hidden_size=width, **sizes)
    )
    model.save_pretrained("tiny")
    return model.eval()


@pytest.mark.parametrize("is_older", [False, True])
def test_vectors_are_means_over_subwords_whatever_the_batch(is_older):
    model, tokenizer = save_model(layers=4), transformers.AutoTokenizer.from_pretrained("tiny")
    with torch.no_grad():
        output = model(**tokenizer("hi you", return_tensors="pt"), output_hidden_states=True)
    *_, second, third, last = (own[0].numpy() for own in output.hidden_states)
    interpreter = trained(PIPELINE)
    if is_older:
        interpreter.pipeline[1].restore({"was_folder": True}, interpreter.pipeline[1].state()[1])
        interpreter.pipeline[1].provide_context()
    _, message = interpreter.process(["a longer text to pad to", "hi you"])
    (features,), states = message.features, last if is_older else (second + third) / 2
    np.testing.assert_allclose(
        features.tokens, [states[1:3].mean(axis=0), states[3:6].mean(axis=0)], atol=1e-5
    )
    np.testing.assert_allclose(features.sentence[0], last.mean(axis=0), atol=1e-5)


def test_text_beyond_the_model_s_reach_and_odd_text_get_a_vector_for_each_token():
    save_model()
    interpreter = trained(PIPELINE)
    for text in ["word " * 200, "🙂", "\ud800", "\u200b"]:
        message = processed(interpreter, text)
        assert message.features[0].tokens.shape == (len(message.tokens), 16)
        assert np.isfinite(message.features[0].tokens).all()


def test_dense_features_reach_every_learner_and_other_weights_are_noticed():
    save_model()
    crf = {
        "name": "CRFEntityExtractor",
        "features": [["text_dense_features"], ["low", "text_dense_features"], []],
    }
    trainer = trainer_of([*PIPELINE, "SklearnIntentClassifier", small(entity_recognition=False), crf])
    parse = trainer.train(data_of(TRAVEL)).parse("will it rain in Lima")
    assert (parse["intent"]["name"], found(parse)) == ("weather", [("Lima", "city")])
    model = trainer.persist("models")
    assert Interpreter.load(model).parse("will it rain in Lima") == parse
    for width in (16, 8):
        save_model(width)
        with pytest.raises(UserError, match="not those of the training"):
            Interpreter.load(model)
    Path("tiny").rename("elsewhere")
    with pytest.raises(UserError, match=r"folder \./tiny, which is not here"):
        Interpreter.load(model)


def test_a_folder_without_a_model_is_named():
    Path("tiny").mkdir()
    with pytest.raises(UserError, match=r"\./tiny.*holds no model"):
        trained(PIPELINE)


def test_absent_weights_are_named():
    with pytest.raises(UserError, match=r"\./tiny.*no such folder, and no download"):
        trained(PIPELINE)  # no hub name starts with ./, so no server is asked


def test_loading_the_weights_draws_no_bar_and_leaves_the_caller_s_bars_on(capsys):
    save_model()
    capsys.readouterr()
    trained([*PIPELINE, small()])
    assert "%|" not in capsys.readouterr().err
    list(transformers.logging.tqdm(range(2)))
    assert "%|" in capsys.readouterr().err


def test_one_flag_adds_the_encoder_for_intents_and_entities():
    save_model()
    data_of(TRAVEL)
    write("config.yml", json.dumps(config(*WORDS, small(featurizers=[WORDS[1]]))))
    run("nlu train -u nlu.yml --pretrained ./tiny")
    _, encoder, _, classifier = Interpreter.load("models").pipeline
    assert encoder.options.source == "./tiny"
    assert classifier.model.deep.weights["dense"].any() and len(classifier.model.wide.weights) == 4
    assert classifier.model.tagger.for_vectors.any()
    assert call("nlu train -u nlu.yml --dry-run")[0] == 2


def test_a_text_whose_vector_is_far_from_the_examples_loses_confidence():
    save_model()
    interpreter = trained([*PIPELINE, WORDS[1], small()])
    model, messages = interpreter.pipeline[-1].model, list(interpreter.process(["will it rain in Lima"] * 2))
    messages[1].features[0].sentence[:] = np.roll(messages[1].features[0].sentence, 1)
    near, without = (
        own.predict(messages, ())[0].sum(axis=1) for own in (model, replace(model, vectors=None))
    )
    assert near[0] >= without[0] > 0.9 and near[1] < without[1] / 10


def test_the_flag_replaces_the_configs_weights():
    given = load_config(config(PIPELINE[0], PIPELINE[1] | {"alias": "a"}))
    _, step = with_pretrained(given, "English").pipeline
    assert step.parameters == {"model_weights": RECOMMENDED_ENCODERS["english"], "alias": "a"}


def sentence_vectors(interpreter, texts):
    vectors = np.vstack([message.features[0].sentence for message in interpreter.process(texts)])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def test_fine_tuning_draws_an_intent_s_examples_together_and_is_stored(monkeypatch):
    monkeypatch.setattr(contrastive, "RATE", 0.01)  # the random model is far from any good one
    monkeypatch.setattr(contrastive, "EPOCHS", 15)
    save_model()
    data, pipeline = data_of(TRAVEL), [PIPELINE[0], PIPELINE[1] | {"finetune_seconds": 1e6}]
    texts, intents = zip(*((own.text, own.get("intent")) for own in data.training_examples), strict=True)
    trainer, is_same = trainer_of(pipeline), np.equal.outer(intents, intents)
    tuned, model = trainer.train(data), trainer.persist("models")
    before, after = (sentence_vectors(own, texts) for own in (trained(PIPELINE), tuned))
    gaps = [(own @ own.T)[is_same].mean() - (own @ own.T)[~is_same].mean() for own in (before, after)]
    assert gaps[1] > 2 * gaps[0] > 0
    assert_same_states(tuned, trained(pipeline))
    for same in (Interpreter.load(model), trainer_of(pipeline, model_to_finetune=model).train(data)):
        np.testing.assert_equal(sentence_vectors(same, texts), after)


def test_many_fine_tuned_examples_raise_the_nearness_that_a_text_needs(monkeypatch):
    def usual(seconds):
        pipeline = [PIPELINE[0], PIPELINE[1] | {"finetune_seconds": seconds}, small()]
        return trained(pipeline).pipeline[-1].model.vectors.usual

    save_model()
    monkeypatch.setattr(neighbours.VectorNeighbours, "_nearness", lambda *_: np.array([0.8]))
    assert usual(60) == 0.5
    monkeypatch.setattr(neighbours, "_TUNED_EXAMPLES", (1, 10))
    assert (usual(0), usual(60)) == (0.5, 0.8)


def test_fine_tuning_stops_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(contrastive, "time", SimpleNamespace(monotonic=count().__next__))
    save_model()
    data_of(TRAVEL)
    write("config.yml", json.dumps(config(*WORDS, small())))
    status, log = call("nlu train -u nlu.yml --pretrained ./tiny --pretrained-seconds 7")
    assert status == 0 and "7 s allowed 3 of its 12 steps" in log
    assert "needs an encoder" in refused("nlu train -u nlu.yml --pretrained-seconds 7")


def test_one_intent_leaves_nothing_to_contrast(caplog):
    save_model()
    trained([PIPELINE[0], PIPELINE[1] | {"finetune_seconds": 5}], {"greet": TRAVEL["greet"]})
    assert "finetune_seconds has no effect" in caplog.text


@pytest.mark.skipif(not has_int8_linear(), reason="this processor has no int8 matmuls")
def test_int8_gives_nearly_the_same_vectors():
    save_model()
    exact, rounded = (
        sentence_vectors(trained([PIPELINE[0], PIPELINE[1] | {"compute_type": own}]), TRAVEL["greet"])
        for own in ("float32", "int8")
    )
    assert 0 < np.abs(exact - rounded).max() < 0.01


def test_only_the_recommended_encoders_are_added_in_int8():
    steps = [with_pretrained(load_config(config(*WORDS)), name).pipeline[1] for name in ("english", "./own")]
    assert [step.parameters.get("compute_type") for step in steps] == ["int8", None]
