"""The examples in configs/nlu, and five real projects if ../shared has them."""

from dataclasses import replace

import pytest

from onmtlite.nlu import Interpreter, Trainer, load_config, load_data, train
from onmtlite.nlu.evaluation.outcomes import evaluate
from tests.helpers import ROOT, refused, run
from tests.nlu.assistant import warnings_logged

PROJECTS = ROOT.parent / "shared" / "data" / "nlu" / "projects"
# Examples, intents, retrieval keys, entities, entity types and synonyms, as Rasa's reader counts them.
COUNTS = {
    "nora-covid-markdown": (760, 29, 0, 0, 0, 94),
    "ivr-zh-json": (166, 13, 0, 143, 4, 3),  # Rasa's JSON reader leaves out the one that an annotation gives
    "faq-zh-retrieval": (344, 17, 27, 66, 7, 15),
    "carbon-bot-roles": (2517, 25, 27, 744, 4, 37),
    "tickets-groups-lookup": (43, 8, 0, 43, 5, 6),
}
needs_projects = pytest.mark.skipif(not PROJECTS.is_dir(), reason="the real projects are not in ../shared")


def briefly(config):
    """With one epoch, after which the linear part of the classifier already knows the intents."""
    steps = [
        replace(step, parameters=step.parameters | {"epochs": 1})
        if step.name in ("DIETClassifier", "ResponseSelector")
        else step
        for step in config.pipeline
    ]
    return replace(config, pipeline=tuple(steps))


@pytest.mark.parametrize("language", ["en", "zh"])
def test_the_examples_are_clean_and_learn_their_intents(language):
    folder = ROOT / "configs" / "nlu" / language
    run(f"nlu validate -u {folder} --fail-on-warnings")
    with warnings_logged() as warnings:
        _, interpreter, _ = train(briefly(load_config(folder / "config.yml")), folder / "data")
    assert not warnings
    assert (
        evaluate(interpreter, load_data(folder / "test.yml")).outcomes["intent"].summary()["accuracy"] > 0.8
    )


@needs_projects
@pytest.mark.parametrize("name", COUNTS)
def test_real_projects_load_train_and_parse(name, tmp_path, monkeypatch):
    monkeypatch.chdir(PROJECTS / name)
    data = load_data("data")
    sized = (
        data.training_examples,
        data.intents,
        data.response_keys,
        [*data.entities.elements()],
        data.entities,
    )
    assert tuple(map(len, (*sized, data.entity_synonyms))) == COUNTS[name]

    config = load_config("data/nlu_model_config.json" if name == "ivr-zh-json" else "config.yml")
    if any("LanguageModelFeaturizer" in step.name for step in config.pipeline):  # whose weights are absent
        config = load_config({"language": config.language})
    sample = replace(
        data, training_examples=data.training_examples[:: 1 + len(data.training_examples) // 400]
    )
    domain = "data/domain.yml" if name == "ivr-zh-json" else "domain.yml"
    _, _, path = train(briefly(config), sample, tmp_path, domain=domain)
    interpreter = Interpreter.load(path)
    assert evaluate(interpreter, sample).outcomes["intent"].summary()["accuracy"] > 0.8
    assert len(interpreter.context["responses"]) >= len(data.response_keys)


@needs_projects
def test_absent_code_is_named():
    folder = PROJECTS / "faq-zh-retrieval"
    message = refused(f"nlu train -c {folder}/config.yml -u {folder}/data")
    assert "config.yml:10: the module compoments.nlu.tokenizers.bert_tokenizer was not found" in message


@needs_projects
def test_what_is_replaced_is_named():
    with warnings_logged() as warnings:
        Trainer(PROJECTS / "carbon-bot-roles" / "config.yml")
    assert "ConveRTTokenizer is replaced by WhitespaceTokenizer" in warnings[0]
    assert "ConveRTFeaturizer is left out" in warnings[1]
