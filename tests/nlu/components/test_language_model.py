"""LanguageModelFeaturizer, on a tiny random model."""

import json
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest
import torch

from onmtlite.errors import UserError
from onmtlite.nlu.config.reading import RECOMMENDED_ENCODERS, load_config, with_pretrained
from onmtlite.nlu.interpreter import Interpreter
from tests.helpers import call, run
from tests.nlu.assistant import config, write
from tests.nlu.components.pipelines import (
    TRAVEL,
    WORDS,
    data_of,
    found,
    processed,
    small,
    trained,
    trainer_of,
)

transformers = pytest.importorskip("transformers")

PIPELINE = ["WhitespaceTokenizer", {"name": "LanguageModelFeaturizer", "model_weights": "./tiny"}]


def save_model(width=16):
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
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 16,
        "max_position_embeddings": 64,
    }
    model = transformers.BertModel(
        transformers.BertConfig(vocab_size=len(pieces), hidden_size=width, **sizes)
    )
    model.save_pretrained("tiny")
    return model.eval()


def test_vectors_are_means_over_subwords_whatever_the_batch():
    model, tokenizer = save_model(), transformers.AutoTokenizer.from_pretrained("tiny")
    with torch.no_grad():
        states = model(**tokenizer("hi you", return_tensors="pt")).last_hidden_state[0].numpy()
    _, message = trained(PIPELINE).process(["a longer text to pad to", "hi you"])
    (features,) = message.features
    np.testing.assert_allclose(
        features.tokens, [states[1:3].mean(axis=0), states[3:6].mean(axis=0)], atol=1e-5
    )
    np.testing.assert_allclose(features.sentence[0], states.mean(axis=0), atol=1e-5)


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


def test_one_flag_adds_the_encoder_for_intents_and_entities():
    save_model()
    data_of(TRAVEL)
    write("config.yml", json.dumps(config(*WORDS, small(featurizers=[WORDS[1]]))))
    run("nlu train -u nlu.yml --pretrained ./tiny")
    _, encoder, _, classifier = Interpreter.load("models").pipeline
    assert encoder.options.source == "./tiny"
    assert classifier.model.deep.weights["dense"].any() and len(classifier.model.wide.weights) == 3
    assert call("nlu train -u nlu.yml --dry-run")[0] == 2


def test_the_flag_replaces_the_configs_weights():
    given = load_config(config(PIPELINE[0], PIPELINE[1] | {"alias": "a"}))
    _, step = with_pretrained(given, "English").pipeline
    assert step.parameters == {"model_weights": RECOMMENDED_ENCODERS["english"], "alias": "a"}
