"""config.yml, and the checks before training."""

import pytest

from onmtlite.nlu import Trainer, load_config, load_data
from onmtlite.nlu.config import legacy
from onmtlite.nlu.pipeline_config import default_pipeline
from tests.nlu.assistant import DATA, FAQ, FEATURES, QUICK, config, error_of, warnings_logged, write


def names(source):
    return [component.name for component in Trainer(source).pipeline]


@pytest.mark.parametrize("pipeline", ["", "pipeline:\n# - name: X\n", "pipeline: []\n", "Pipeline: null\n"])
@pytest.mark.parametrize("language", ["en", "no", "zh", "zh-CN", "ja"])
def test_the_default_pipeline_fits_the_language(language, pipeline):
    path = write("config.yml", f"\ufefflanguage: {language}\r\n{pipeline}")
    assert load_config(path).language == language.lower()
    with warnings_logged() as warnings:
        assert names(path) == [step["name"] for step in default_pipeline(language)]
    assert not warnings


@pytest.mark.parametrize("name", [*legacy.OLD_NAMES, *legacy.REPLACED])
def test_every_old_name_comes_to_components_that_exist(name):
    step = {"name": name, "url": "http://127.0.0.1:1"} if "uckling" in name else name
    with warnings_logged() as warnings:
        loaded = load_config(config(step, "KeywordIntentClassifier"))
    assert Trainer(loaded, skip_validation=True).pipeline[-1].name == "KeywordIntentClassifier"
    modern = legacy.OLD_NAMES.get(name, name)
    assert [modern in warning for warning in warnings] == [True] * (modern in legacy.REPLACED)


@pytest.mark.parametrize(
    "source",
    [
        config("SpacyNLP", "SpacyTokenizer", "SpacyFeaturizer", "SklearnIntentClassifier"),
        config("MitieNLP", "MitieTokenizer", "MitieEntityExtractor", "MitieIntentClassifier"),
        config(
            "ConveRTTokenizer",
            {"name": "ConveRTFeaturizer", "alias": "dense"},
            "CountVectorsFeaturizer",
            {"name": "DIETClassifier", "featurizers": ["dense"], "entity_recognition": False, "epochs": 1},
        ),
        config(
            "intent_featurizer_count_vectors", {"name": "intent_classifier_tensorflow_embedding", "epochs": 1}
        ),
        {"pipeline": "keyword"},
    ],
)
def test_older_pipelines_train(source):
    interpreter = Trainer(source).train(load_data(write("nlu.yml", DATA)))
    assert interpreter.parse("hello there")["intent"]["name"] == "greet"


def test_a_template_and_an_older_way_to_name_weights():
    assert names({"language": "zh", "pipeline": "supervised_embeddings"})[0] == "JiebaTokenizer"
    loader = {"name": "HFTransformersNLP", "model_weights": "mine"}
    steps = load_config(config(loader, "LanguageModelTokenizer", "LanguageModelFeaturizer")).pipeline
    assert (steps[-1].name, steps[-1].parameters) == ("LanguageModelFeaturizer", {"model_weights": "mine"})


def test_variables_come_from_the_environment(monkeypatch):
    text = "pipeline:\n- name: CountVectorsFeaturizer\n  max_ngram: ${N}\npolicies:\n- name: ${UNSET}\n"
    monkeypatch.delenv("N", raising=False)
    assert error_of(load_config, write("c.yml", text)) == "c.yml:3: the environment variable N is not set."
    monkeypatch.setenv("N", "3")
    assert Trainer("c.yml", skip_validation=True).pipeline[0].options.max_ngram == 3


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"recipe": "graph.v1"}, "the recipe graph.v1 is not supported"),
        ({"pipline": [{"name": "X"}]}, "Did you mean pipeline?"),
        ({"pipeline": "supervised"}, "Did you mean supervised_embeddings?"),
        ({"pipeline": [{"epochs": 1}]}, "has no name"),
        (config("DIETClasifier"), "Did you mean DIETClassifier?"),
        (config("SpacyNLP"), "has no components"),
        (config("WhitespaceTokenizer", "WhitespaceTokenizer"), "second tokenizer"),
        (config("CountVectorsFeaturizer", "WhitespaceTokenizer"), "needs a tokenizer before it; move it up"),
        (config("WhitespaceTokenizer", "DIETClassifier"), "needs a featurizer before it; add one"),
        (config("WhitespaceTokenizer", language="zh-TW"), "does not support the language zh-tw"),
        (config(*FEATURES, {"name": "DIETClassifier", "epochs": "many"}), 'epochs cannot be "many"'),
        (config(*FEATURES, {"name": "DIETClassifier", "featurizers": ["x"]}), "has the alias x"),
        (config("absent_package.module.Class"), "the module absent_package.module was not found"),
        (config("json.Absent"), "the module json has no class Absent"),
        (config("json.JSONDecoder"), "must be a subclass"),
        (config(".Class"), "no component .Class"),
    ],
)
def test_a_bad_config_is_refused_before_any_work(source, cause):
    assert cause in error_of(Trainer, source)


def test_parameters_without_effect_are_named_with_their_line():
    steps = "- name: DIETClassifier\n  scale_loss: no\n  transformer_size: 64\n  epoch: 3\n"
    write("c.yml", "pipeline:\n" + "".join(f"- name: {name}\n" for name in FEATURES) + steps)
    with warnings_logged() as warnings:
        Trainer("c.yml")
    assert warnings == [
        "c.yml:4: these have no effect on DIETClassifier: scale_loss, transformer_size.",
        "c.yml:4: DIETClassifier has no parameter epoch, so it has no effect. Did you mean epochs?",
    ]


def test_data_that_nothing_uses_is_named():
    rare = "## intent:rare\n- [once](thing)\n## intent:faq/lost\n- a\n"
    data = load_data([write("a.yml", DATA), write("b.yml", FAQ), write("c.md", rare)])
    with warnings_logged() as warnings:
        Trainer(config(*QUICK[:3])).train(data)
    expected = [
        "intent rare",
        "entity thing",
        "utter_faq/lost",
        "entities",
        "lookup",
        "synonyms",
        "retrieval",
    ]
    assert all(cause in warning for cause, warning in zip(expected, warnings, strict=True))
    with warnings_logged() as warnings:
        Trainer(config(*QUICK[:3]), skip_validation=True).train(data)
    assert not warnings


def test_bare_names_long_names_and_pythons_none():
    steps = [
        "tokenizer_whitespace",
        {"name": "rasa.nlu.featurizers.CountVectorsFeaturizer", "max_features": "None", "min_df": None},
    ]
    loaded = load_config({"pipeline": steps}).pipeline
    assert [(step.name, step.parameters) for step in loaded] == [
        ("WhitespaceTokenizer", {}),
        ("CountVectorsFeaturizer", {}),
    ]
