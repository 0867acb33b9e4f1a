from pathlib import Path

import pytest

from onmtlite.errors import UserError
from onmtlite.nlu.components import patterns
from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.pipeline_config import default_pipeline
from tests.nlu.components.pipelines import TRAVEL, data_of, processed, trained, trainer_of


def words(interpreter, text):
    tokens = processed(interpreter, text).tokens
    assert all(text[token.start : token.end] == token.text for token in tokens)
    return [token.text for token in tokens]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Hello,  (big) world!", ["Hello", "big", "world"]),
        ("#deal @ann R&D", ["#deal", "@ann", "R&D"]),
        ("pay 10,000 or 1'500.", ["pay", "10,000", "or", "1'500"]),
        ("mail a.b@example.org.", ["mail", "a.b@example.org"]),
        ("see https://example.org/a?b=1", ["see", "https://example.org/a?b=1"]),
        ("don't", ["don", "t"]),
        ("love ❤️ it 👨‍👩‍👧", ["love", "it"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("🙂 ?!", ["🙂 ?!"]),
    ],
)
def test_whitespace_tokens(text, wanted):
    assert words(trained(["WhitespaceTokenizer"]), text) == wanted


@pytest.mark.parametrize(
    ("pattern", "wanted"),
    [("None", ["at", "5pm"]), (r"\d+|[a-z]+", ["at", "5", "pm"]), (r"((\d+))(\w+)", ["at", "5", "pm"])],
)
def test_a_token_pattern_splits_tokens_further(pattern, wanted):
    assert words(trained([{"name": "WhitespaceTokenizer", "token_pattern": pattern}]), "at 5pm") == wanted


def test_a_token_pattern_that_backtracks_for_ever_is_given_up_for_the_whole_message(monkeypatch, caplog):
    monkeypatch.setattr(patterns, "MAX_SECONDS", 0.02)
    interpreter, tokens = (
        trained([{"name": "WhitespaceTokenizer", "token_pattern": "(a|aa)+$"}]),
        ["a" * 80 + "b"] * 50,
    )
    assert words(interpreter, " ".join(tokens)) == tokens
    assert caplog.text.count("takes too long") == 1


def test_a_broken_token_pattern_is_refused():
    with pytest.raises(UserError, match="not a regular expression"):
        trainer_of([{"name": "WhitespaceTokenizer", "token_pattern": "("}])


def test_characters_are_tokens_only_in_scripts_without_spaces():
    interpreter = trained(["CharacterTokenizer"], language="ja")
    assert words(interpreter, "東京のiPhone15、ok") == ["東", "京", "の", "iPhone15", "ok"]


@pytest.mark.parametrize("tokenizer", ["WhitespaceTokenizer", "CharacterTokenizer", "JiebaTokenizer"])
def test_numbers_keep_their_signs(tokenizer):
    interpreter = trained([tokenizer], language="zh" if tokenizer == "JiebaTokenizer" else "en")
    for number in ["-18", ".5", "+3", "-.5", "−2", "－８", "-$4"]:
        for text in (number, f"to {number} now", f"({number})"):
            assert number in words(interpreter, text)
    for text in ["a - 5", "--5", "wait ...5", "(a)-5", "3点-5点"]:
        assert not any(word.startswith(("-5", ".5")) for word in words(interpreter, text))


def test_a_user_dictionary_travels_in_the_model_and_touches_no_other():
    Path("words").mkdir()
    Path("words/shop.txt").write_text("\ufeff喵星套餐 1000 n\n\n", "utf-8")
    trainer = trainer_of([{"name": "JiebaTokenizer", "dictionary_path": "words"}], "zh")
    trainer.train(data_of(TRAVEL))
    model = trainer.persist("models")
    Path("words/shop.txt").unlink()
    assert "喵星套餐" in words(Interpreter.load(model), "我要 喵星套餐")
    assert "喵星套餐" not in words(trained(["JiebaTokenizer"], language="zh"), "我要 喵星套餐")


def test_a_missing_dictionary_is_named():
    with pytest.raises(UserError, match="nowhere"):
        trained([{"name": "JiebaTokenizer", "dictionary_path": "nowhere"}], language="zh")


@pytest.mark.parametrize(
    ("language", "tokenizer"),
    [("en", "WhitespaceTokenizer"), ("zh-CN", "JiebaTokenizer"), ("th", "CharacterTokenizer")],
)
def test_the_default_pipeline_fits_the_language(language, tokenizer):
    assert trainer_of(default_pipeline(language), language).pipeline[0].name == tokenizer
