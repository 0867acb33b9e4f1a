"""Sentences, protected spans and glossaries, through the command, the API and the server."""

import json
from pathlib import Path

import pytest

from onmtlite import Translator, UserError
from onmtlite.checkpoint.format import Checkpoint, Snapshot, write_checkpoint
from onmtlite.documents.traits import TextTraits
from onmtlite.inference.segments import traits_of
from onmtlite.models.builder import ModelSpec
from onmtlite.options import Config
from tests.helpers import read_lines, refused, run, write_lines
from tests.pretrained_models import tiny_folder
from tests.servers import serving
from tests.serving.requests import post

HARD = [
    "A man sees {name} and %1$s.",
    'My <b>child</b> likes <a href="x">the <i>house</i></a> 🐶.',
    "The dog finds 4729 cats at https://example.org/a_b?c=1.",
]
KEPT = [["{name}", "%1$s"], ["<b>", "</b>", '<a href="x">', "<i>", "</i>", "</a>", "🐶"], ["4729", "a_b?c=1"]]


def texts(translator, lines, **options):
    return [own.text for own in translator.translate(lines, **options)]


def with_traits(model, traits):
    old = Checkpoint.open(str(model))
    spec = ModelSpec.read(Config(old.model_options))
    write_checkpoint("other.pt", spec, old.lexicon, Snapshot(old.step, old.tensors("model."), traits=traits))
    return "other.pt"


def test_several_sentences_are_split_and_rejoined_with_their_own_white_space(phrasebook, translator):
    write_lines(
        "in", ["A man sees a book.  The dog likes a bike. My child finds the house.", "", " A man sees %s."]
    )
    log = run(f"translate -model {phrasebook} -src in -output out")
    assert read_lines("out") == [
        "Ein Mann sieht ein Buch.  Der Hund mag ein Fahrrad. Mein Kind findet das Haus.",
        "",
        " Ein Mann sieht %s.",
    ]
    assert "WARNING" not in log
    assert texts(translator, ["A man sees a book.\r\n\r\nThe dog likes a bike.\n"]) == [
        "Ein Mann sieht ein Buch.\r\n\r\nDer Hund mag ein Fahrrad.\n"
    ]


def test_the_quick_way_for_plain_sentences_gives_the_same_results(translator, monkeypatch):
    lines = ["A man sees a book.", "The dog likes", "My child finds 12 cats."]
    quick = translator.translate(lines, n_best=2)
    monkeypatch.setattr("onmtlite.inference.segments.is_plain", lambda text, spelling: False)
    assert translator.translate(lines, n_best=2) == quick


def test_the_server_splits_and_protects_too(phrasebook):
    with serving(f"-model {phrasebook}") as client:
        answer = post(client, [" A man sees {x}.\nThe dog likes a bike.\n"])
    assert answer.json()[0][0]["tgt"] == " Ein Mann sieht {x}.\nDer Hund mag ein Fahrrad.\n"


def test_scores_of_a_split_line_come_from_its_sentences(phrasebook, translator):
    first, second, both = translator.translate(
        ["A man sees a book.", "The dog likes %s.", "A man sees a book. The dog likes %s."], n_best=2
    )
    for rank in range(2):
        parts = [own.hypotheses[rank] for own in (first, second)]
        assert both.hypotheses[rank].text == " ".join(own.text for own in parts)
        assert both.hypotheses[rank].log_prob == pytest.approx(sum(own.log_prob for own in parts), abs=1e-4)
        scores = [own.score for own in parts]
        assert min(scores) - 1e-4 <= both.hypotheses[rank].score <= max(scores) + 1e-4 < 1e-4
    write_lines("in", ["A man sees a book. The dog likes a bike.", "---"])
    write_lines("ref", ["Ein Mann sieht ein Buch. Der Hund mag ein Fahrrad.", "---"])
    log = run(f"translate -model {phrasebook} -src in -tgt ref -output out -report_bleu")
    assert "= 100.0" in log
    assert "GOLD" in log


def test_unseen_characters_are_ignored_understood_or_carried_over(translator, caplog):
    cases = {
        "\u200eA man holds a \u200bbook.": "Ein Mann hält ein Buch.",
        "A man likes “water”.": 'Ein Mann mag "Wasser".',
        "A man holds a bike 😀.": "Ein Mann hält ein Fahrrad 😀.",
        "The dog sees 🐶 a book.": "Der Hund sieht 🐶 ein Buch.",
        "👍": "👍",
        "A man sees Łódź.": "Ein Mann sieht Łódź.",
        "A man sees 東京.": "Ein Mann sieht 東京.",
    }
    assert texts(translator, cases) == list(cases.values())
    assert "lines 6, 7: words or symbols with characters that the model has never seen" in caplog.text


def test_numbers_and_placeholders_are_kept_and_a_line_without_letters_passes_through(translator):
    cases = {
        "A man sees 5213 cats.": "Ein Mann sieht 5213 Katzen.",
        "A man sees 4,827.5 cats.": "Ein Mann sieht 4,827.5 Katzen.",
        "A man sees {name}.": "Ein Mann sieht {name}.",
        "A man finds me@example.org.": "Ein Mann findet me@example.org.",
        "---": "---",
        "2024": "2024",
        "%1$d/%2$d": "%1$d/%2$d",
    }
    assert texts(translator, cases) == list(cases.values())
    [text] = texts(translator, ["Move %1$s to %2$s"])
    assert text.count("%1$s") == text.count("%2$s") == 1
    assert text.count("%") == 2


def test_capitals_are_read_as_ordinary_case_and_given_back(translator):
    assert texts(
        translator, ["A WOMAN HOLDS A BIKE.", "THE DOG SEES {name}.", "A Woman Holds The House."]
    ) == [
        "EINE FRAU HÄLT EIN FAHRRAD.",
        "DER HUND SIEHT {name}.",
        "Eine Frau hält das Haus.",
    ]


def test_tags_go_around_the_words_that_answer_theirs(translator):
    cases = {
        "<p>A man <b>sees</b> a book.</p>": "<p>Ein Mann <b>sieht</b> ein Buch.</p>",
        "<i>The dog likes a <u>bike</u>. A man sees %s.</i>": (
            "<i>Der Hund mag ein <u>Fahrrad</u>. Ein Mann sieht %s.</i>"
        ),
        'A man finds<x id="1"/> a book.': 'Ein Mann findet<x id="1"/> ein Buch.',
    }
    assert texts(translator, cases) == list(cases.values())


@pytest.mark.parametrize("engine", ["native", "ctranslate2"])
@pytest.mark.parametrize("kind", ["scratch", "marian"])
def test_spans_and_terms_are_guaranteed_whatever_the_model_and_the_engine(phrasebook, kind, engine):
    write_lines("terms.tsv", ["dog\tKöter"])
    model = phrasebook if kind == "scratch" else tiny_folder(kind)
    found = Translator.load(
        model, engine=engine, glossary="terms.tsv", beam_size=2, n_best=2, max_length=20
    ).translate(HARD)
    for translation, kept in zip(found, KEPT, strict=True):
        for hypothesis in translation.hypotheses:
            assert [hypothesis.text.count(own) for own in kept] == [1] * len(kept), hypothesis.text
    assert "Köter" in found[2].text


def test_a_glossary_replaces_the_models_own_word(phrasebook):
    write_lines("terms.tsv", ["bike\tDrahtesel", "holds\tmag", "the house\tdie Villa"])
    write_lines(
        "in",
        ["A man sees a bike.", "The dog holds a book.", "A woman likes the house.", "A man sees a book."],
    )
    run(f"translate -model {phrasebook} -src in -output out -glossary terms.tsv")
    first, second, third, fourth = read_lines("out")
    assert first.startswith("Ein Mann sieht ein Drahtesel")
    assert "Fahrrad" not in first
    assert second == "Der Hund mag ein Buch."
    assert "die Villa" in third
    assert fourth == "Ein Mann sieht ein Buch."


@pytest.mark.parametrize("name", ["in.txt", "in.md"])
def test_a_glossary_that_changes_nothing_is_reported(phrasebook, name):
    write_lines("terms.csv", ["de,en", "Drahtesel,bike"])
    write_lines(name, ["A man sees a bike."])
    command = f"translate -model {phrasebook} -src {name} -output out -glossary terms.csv"
    assert f"No term of the glossary occurs in {name}" in run(command)
    assert "No term" not in run(f"{command} -glossary_langs en de")


def test_a_model_without_the_record_keeps_its_outputs_and_warns(phrasebook, translator):
    lines = [
        "A man sees a book.",
        "A man sees a book. The dog likes a bike.",
        "A man sees {name}.",
        "A MAN SEES A BOOK.",
    ]
    write_lines("in", lines)
    old = with_traits(phrasebook, {})
    log = run(f"translate -model {old} -src in -output out -beam_size 2 -max_length 30")
    assert read_lines("out") == texts(translator, lines, split_sentences=False, protect=False)
    assert "line 2: several sentences in one input" in log
    assert "-split_sentences" in log
    assert "lines 3, 4: a placeholder" in log
    assert "-protect" in log
    assert "Check these" not in run(
        f"translate -model {old} -src in -output out -split_sentences false -protect false"
    )
    run(f"translate -model {old} -src in -output out -max_length 30 -split_sentences -protect")
    _, split, with_placeholder, in_capitals = read_lines("out")
    assert [split, in_capitals] == texts(translator, lines[1::2])
    assert "{name}" in with_placeholder


def test_the_record_is_made_in_training_and_survives_release_and_averaging(phrasebook, half_trained):
    recorded = {
        "single_sentences": True,
        "summarizes": False,
        "keeps_spans": True,
        "placeholders": ["%s"],
        "by_default": True,
        "max_length_ratio": 0,
    }
    run(f"release_model -model {phrasebook} -output released.pt")
    run(f"average_models -models {phrasebook} released.pt -output mean.pt")
    assert Checkpoint.open("mean.pt").traits == Checkpoint.open("released.pt").traits == recorded
    assert not Checkpoint.open(str(half_trained)).traits["by_default"]


@pytest.mark.parametrize(
    ("pair", "ratio", "splits", "protects"),
    [
        (("He has 3 cats.", "Er hat 3 Katzen."), 1.0, True, True),
        (("He has cats. They sleep.", "Er hat Katzen. Sie schlafen."), 1.0, False, True),
        (("He has 3 cats. They sleep all day.", "Cats sleep."), 0.3, False, False),
        (("He has 3 cats.", "He has three cats."), 1.0, True, False),
        (("c a t", "K AE T"), 1.0, False, False),
    ],
)
def test_what_the_training_pairs_say(pair, ratio, splits, protects):
    traits = TextTraits.of([pair] * 10, ratio, by_default=True)
    assert (traits.single_sentences, traits.keeps_spans) == (splits, protects)


def test_a_summariser_is_never_split(phrasebook, translator):
    model = with_traits(
        phrasebook, {"single_sentences": False, "summarizes": True, "keeps_spans": False, "by_default": True}
    )
    lines = ["A man sees a book. The dog likes 77 bikes."]
    summariser = Translator.load(model, beam_size=2, max_length=30)
    assert texts(summariser, lines) == texts(translator, lines, split_sentences=False, protect=False)
    with pytest.raises(UserError, match="summarises"):
        summariser.translate(lines, split_sentences=True)


@pytest.mark.parametrize(
    ("kind", "prefix", "is_on"),
    [
        ("t5", "translate English to German: ", True),
        ("t5", "summarize: ", False),
        ("t5", "", False),
        ("bart", "", False),
        ("marian", "", True),
    ],
)
def test_pretrained_models_that_translate_are_split_and_protected_unasked(kind, prefix, is_on):
    checkpoint = Checkpoint.open(str(tiny_folder(kind)))
    traits = traits_of(checkpoint, checkpoint.lexicon.prompted(prefix))
    assert bool(traits and traits.by_default) == is_on


def test_alignments_are_refused_for_text_that_was_changed(phrasebook):
    write_lines("in", ["A man sees a book."])
    assert "-protect" in refused(f"translate -model {phrasebook} -src in -protect -report_align")


def test_the_command_translates_a_document_by_its_suffix(phrasebook, translator):
    Path("new.po").write_text(
        'msgid "A man sees a bike."\nmsgstr ""\n\nmsgid "The dog"\nmsgstr "Der Köter"\n'
    )
    write_lines("terms.tsv", ["sees\tmag"])
    log = run(f"translate -model {phrasebook} -src new.po -output new.de.po -glossary terms.tsv")
    assert (
        '#, fuzzy\nmsgid "A man sees a bike."\nmsgstr "Ein Mann mag ein Fahrrad."'
        in Path("new.de.po").read_text()
    )
    assert "kept 1 existing" in log
    Path("talk.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\n<i>A man sees a book.</i>\n")
    run(f"translate -model {phrasebook} -src talk.srt -output talk.de.srt")
    expected = b"1\n00:00:01,000 --> 00:00:02,000\n<i>Ein Mann sieht ein Buch.</i>\n"
    assert Path("talk.de.srt").read_bytes() == expected
    assert translator.translate_document(Path("talk.srt").read_bytes(), "talk.srt") == expected
    run(f"translate -model {phrasebook} -src talk.srt -format lines -output lines.txt")
    assert len(read_lines("lines.txt")) == 3
    assert "-n_best" in refused(f"translate -model {phrasebook} -src talk.srt -n_best 2")
    assert "lines, html" in refused(f"translate -model {phrasebook} -src talk.srt -format docx")


def test_a_malformed_document_leaves_no_output(phrasebook):
    Path("bad.po").write_text('msgid "A man"\nmsgstr ""\n\nmsgid "A dog\nmsgstr ""\n')
    assert refused(f"translate -model {phrasebook} -src bad.po -output out.po").startswith("bad.po:4: ")
    assert [path.name for path in Path().iterdir()] == ["bad.po"]


def test_a_plug_in_adds_a_format(phrasebook, monkeypatch):
    from onmtlite import registry

    registry.formats.names()
    monkeypatch.setattr(registry.formats, "_classes", dict(registry.formats._classes))
    docs = (Path(__file__).parents[2] / "docs" / "documents.md").read_text()
    Path("json_format.py").write_text(docs.split("```python\n# json_format.py\n")[1].split("```")[0])
    Path("en.strings.json").write_text(json.dumps({"greeting": "A man sees {name}."}))
    run(f"translate -model {phrasebook} -plugins json_format.py -src en.strings.json -output de.json")
    assert json.loads(Path("de.json").read_text()) == {"greeting": "Ein Mann sieht {name}."}
