import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

from onmtlite.errors import UserError
from tests.nlu.components.pipelines import processed, trained, trainer_of

TEXTS = ["the Cat sat on the mat", "the café is open", "the cat is a cat", "Dogs sat there"]


def featurizer(name="CountVectorsFeaturizer", **parameters):
    return trained(["WhitespaceTokenizer", {"name": name, **parameters}], {"chat": TEXTS})


def named(interpreter, row):
    names = interpreter.pipeline[-1].state()[0]["columns"]
    return {names[column]: count for column, count in zip(row.indices, row.data, strict=True)}


def sentence(interpreter, text):
    return named(interpreter, processed(interpreter, text).features[0].sentence)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"min_ngram": 1, "max_ngram": 2},
        {"analyzer": "char", "min_ngram": 2, "max_ngram": 3},
        {"analyzer": "char_wb", "min_ngram": 1, "max_ngram": 3},
        {"lowercase": False},
        {"min_df": 2},
        {"max_df": 0.5},
        {"max_features": 2},
        {"stop_words": "english"},
        {"stop_words": ["cat"], "max_ngram": 2},
        {"strip_accents": "ascii"},
    ],
)
def test_counts_agree_with_scikit_learn(parameters):
    interpreter, settings = featurizer(**parameters), dict(parameters)
    settings["ngram_range"] = settings.pop("min_ngram", 1), settings.pop("max_ngram", 1)
    if "analyzer" not in settings:
        settings["token_pattern"] = r"\w+"
    plain = CountVectorizer(**settings).fit(TEXTS)
    for text in [*TEXTS, "a new cat at the cafe"]:
        counts = zip(plain.get_feature_names_out(), plain.transform([text]).toarray()[0], strict=True)
        assert sentence(interpreter, text) == {name: count for name, count in counts if count}


def test_each_token_has_its_own_counts_and_all_numbers_are_one_word():
    interpreter = trained(["WhitespaceTokenizer", "CountVectorsFeaturizer"], {"buy": ["buy 12 eggs"]})
    rows = processed(interpreter, "sell 345 eggs").features[0].tokens
    assert [named(interpreter, row) for row in rows] == [{}, {"0": 1}, {"eggs": 1}]


def test_unseen_words_become_the_oov_token():
    interpreter = featurizer(OOV_token="_OOV_", OOV_words=["Dogs"])
    assert sentence(interpreter, "dogs sat on zebras") == {"_oov_": 2, "sat": 1, "on": 1}


@pytest.mark.parametrize(
    ("parameters", "complaint"),
    [
        ({"min_ngram": 3}, "max_ngram"),
        ({"OOV_words": ["a"]}, "OOV_token"),
        ({"min_df": 9}, "keeps no feature"),
    ],
)
def test_impossible_counts_are_refused(parameters, complaint):
    with pytest.raises(UserError, match=complaint):
        featurizer(**parameters)


def test_lexical_features_follow_the_window(caplog):
    interpreter = featurizer(
        "LexicalSyntacticFeaturizer", features=[["title"], ["BOS", "suffix2", "pos"], ["EOS"]]
    )
    rows = processed(interpreter, "Bats sat there").features[0].tokens
    assert [set(named(interpreter, row)) for row in rows] == [
        {"0 BOS True"},
        {"-1 title True", "0 suffix2 at", "1 EOS True"},
        {"0 suffix2 re"},
    ]
    assert "pos would need spaCy" in caplog.text


def test_a_misspelt_lexical_feature_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean suffix2"):
        trainer_of(["WhitespaceTokenizer", {"name": "LexicalSyntacticFeaturizer", "features": [["sufix2"]]}])


def test_patterns_flag_the_tokens_that_they_overlap():
    blocks = {"regex": {"zip": [r"\d{5}"]}, "lookup": {"city": ["New York"]}}
    interpreter = trained(["WhitespaceTokenizer", "RegexFeaturizer"], {"chat": TEXTS}, **blocks)
    (features,) = processed(interpreter, "new york or New York NY10001").features
    np.testing.assert_equal(features.tokens.toarray().T, [[0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 0]])
    np.testing.assert_equal(features.sentence.toarray(), [[1, 1]])
