"""The two extractors that learn from annotations."""

import json

import pytest

from onmtlite.nlu.interpreter import Interpreter
from onmtlite.nlu.learning.gazetteer import Gazetteer
from onmtlite.nlu.learning.subtokens import Subtoken
from onmtlite.nlu.learning.tags import TaggedSpan
from tests.nlu.components.pipelines import (
    CHARACTERS,
    TRAVEL,
    WORDS,
    data_of,
    found,
    small,
    trained,
    trainer_of,
)

NAMES = ["DIETClassifier", "CRFEntityExtractor"]


def tagger_of(name, **parameters):
    return small(epochs=12, **parameters) if name == "DIETClassifier" else {"name": name, **parameters}


@pytest.fixture(params=NAMES)
def tagger(request):
    return tagger_of(request.param)


@pytest.mark.parametrize("bilou", [True, False])
def test_roles_are_learned_and_survive_saving(tagger, bilou):
    trainer = trainer_of([*WORDS, tagger | {"BILOU_flag": bilou}])
    fresh, text = trainer.train(data_of(TRAVEL)), "a ticket to Perth from New York please"
    parse = Interpreter.load(trainer.persist("models")).parse(text)
    assert parse == fresh.parse(text)
    assert found(parse, "role") == [("Perth", "city", "to"), ("New York", "city", "from")]
    for entity in parse["entities"]:
        assert entity["extractor"] == tagger["name"]
        assert min(entity["confidence_entity"], entity["confidence_role"]) > 0.5
    assert "role" not in fresh.parse("will it rain in Oslo")["entities"][0]


def test_groups_are_learned(tagger):
    def food(name, group):
        return f"[{name}]{json.dumps({'entity': 'food', 'group': group})}"

    foods = ["tea", "rice", "soup", "cake"]
    orders = [f"first {food(one, '1')} then {food(two, '2')}" for one in foods for two in foods if one != two]
    parse = trained([*WORDS, tagger], {"order": orders}).parse("first tea then tea")
    assert found(parse, "group") == [("tea", "food", "1"), ("tea", "food", "2")]


def test_chinese_entities_are_learned_across_jieba_s_tokens_and_spaces(tagger, caplog):
    days, cities = ["下个星期五", "明天", "下个星期三"], ["南京", "上海", "北京"]
    examples = [f"[{day}](day)在[{city}](city)开会" for day in days for city in cities]
    intents = {"meet": [*examples, "[明天](day) 在 [上海](city) 开会"], "greet": ["你好", "早上 好"]}
    interpreter = trained(["JiebaTokenizer", WORDS[1], tagger], intents, "zh")
    parse = interpreter.parse("下个星期五在南京开会")
    assert 5 not in [end for _, end in parse["text_tokens"]]
    assert found(parse) == [("下个星期五", "day"), ("南京", "city")]
    assert found(interpreter.parse("明天  在 北京 开会")) == [("明天", "day"), ("北京", "city")]
    assert "not learned" not in caplog.text


def test_entities_inside_and_beyond_tokens_are_learned(tagger, caplog):
    examples = [
        *(f"wake me at [{hour}](hour)pm" for hour in (3, 4, 11)),
        *(f"{verb} two [pizza](food)s" for verb in ("get", "buy", "bake")),
        *(f"{verb} [c++](language) now" for verb in ("learn", "teach", "write")),
    ]
    interpreter = trained([*WORDS, tagger], {"ask": examples})
    texts = ["wake me at 7pm", "buy two pizzas", "learn c++ now"]
    wanted = [[("7", "hour")], [("pizza", "food")], [("c++", "language")]]
    assert [found(interpreter.parse(text)) for text in texts] == wanted
    assert "not learned" not in caplog.text


def test_signs_stay_on_numbers_though_training_saw_none_and_cut_ranges_at_the_dash(tagger):
    examples = [
        *(f"set it to [{number}](degrees) degrees" for number in (4, 19, 21.5, 7, 23)),
        *(f"keep [{low}](degrees)-[{low + 2}](degrees) degrees" for low in (3, 5, 16)),
    ]
    interpreter = trained([*WORDS, "LexicalSyntacticFeaturizer", CHARACTERS, tagger], {"set": examples})
    for number in ["-18", ".5", "+3", "－１８", "6"]:
        assert found(interpreter.parse(f"set it to {number} degrees"), "value") == [
            (number, "degrees", number)
        ]
    assert [text for text, _ in found(interpreter.parse("keep 6-8 degrees"))] == ["6", "8"]


def test_annotations_may_leave_the_sign_out():
    examples = [f"take -[{number}](amount) off" for number in (4, 19, 7)]
    interpreter = trained([WORDS[0], "CRFEntityExtractor"], {"take": examples})
    assert found(interpreter.parse("take -12 off")) == [("12", "amount")]


def test_an_annotation_that_cannot_be_learned_is_reported_with_its_line(tagger, caplog):
    examples = ["see [Rome](city)", 'see [Paris][{"entity": "city"}, {"entity": "person"}]']
    trained([*WORDS, tagger | {"epochs": 1}], {"see": examples})
    assert "nlu.yml:5: The entity [Paris](person) is not learned" in caplog.text


@pytest.mark.parametrize(
    ("setting", "wanted"), [(True, ["Rome", "Italy"]), ({"place": False}, ["Rome, Italy"])]
)
def test_commas_split_entities_unless_told_otherwise(tagger, setting, wanted):
    examples = [
        f"{verb} [{place}](place)" for verb in ("see", "visit") for place in ("Rome, Italy", "Lima, Peru")
    ]
    interpreter = trained([*WORDS, tagger | {"split_entities_by_comma": setting}], {"see": examples})
    assert [text for text, _ in found(interpreter.parse("see Rome, Italy"))] == wanted


def test_a_lookup_table_reveals_words_that_training_never_saw(tagger):
    pets, others = ["cat", "dog", "hen", "owl", "eel", "ant"], ["cup", "dig", "hat", "oil", "egg", "art"]
    examples = [*(f"my [{pet}](pet)" for pet in pets), *(f"my {other}" for other in others)]
    pipeline = [*WORDS, "RegexFeaturizer", tagger]
    interpreter = trained(pipeline, {"own": examples}, lookup={"pet": [*pets, "yak"]})
    assert [found(interpreter.parse(text)) for text in ("my yak", "my zip")] == [[("yak", "pet")], []]


def test_a_stronger_l1_penalty_leaves_fewer_weights():
    def weights(penalty):
        interpreter = trained([WORDS[0], {"name": "CRFEntityExtractor", "L1_c": penalty}])
        return len(interpreter.pipeline[-1].state()[1]["values"])

    assert weights(1.0) < weights(0.0) / 2


def test_known_entities_are_found_but_not_by_an_example_s_own_annotation():
    def subtokens(text):
        return [Subtoken(word, 0, 0, number) for number, word in enumerate(text.split())]

    sentences = list(map(subtokens, ["to New York", "york today", "in York"]))
    spans = [[TaggedSpan(*own, 0, 0)] for own in [(1, 3, 0), (0, 1, 1), (1, 2, 1)]]
    gazetteer = Gazetteer.of(sentences, spans)
    assert list(gazetteer.find(subtokens("new new york"))) == [(1, 3, 0), (2, 3, 1)]
    assert list(map(list, map(gazetteer.find, sentences, spans))) == [[(2, 3, 1)], [(0, 1, 1)], [(1, 2, 1)]]


def test_a_known_entity_tells_the_intent_and_its_type_in_a_new_context():
    songs, films = ["blue moon", "red rain", "old road"], ["blue rain", "red road", "old moon"]
    intents = {
        kind: [f"{verb} [{name}]({kind})" for name in names for verb in ("play", "find")]
        for kind, names in {"song": songs, "film": films}.items()
    }
    parses = list(trained([*WORDS, small()], intents).parse_many(["now red rain", "now red road"]))
    assert [own["intent"]["name"] for own in parses] == ["song", "film"]
    assert list(map(found, parses)) == [[("red rain", "song")], [("red road", "film")]]
