"""Finding sentences and spans, and restoring them, with no model."""

import random
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from onmtlite.documents.glossary import Glossary
from onmtlite.documents.masking import MaskedSentence, Spelling, is_plain, mask
from onmtlite.documents.restoring import Draft
from onmtlite.documents.sentences import sentence_ranges
from onmtlite.documents.spans import find_spans, numbers, placeholders

LATIN = Spelling(lambda text: [own if own.isascii() else None for own in text])
KNOWS_PRINTF = Spelling(list, ["%s", "%d"])


@pytest.mark.parametrize(
    "span",
    [
        *(
            "%s",
            "%1$s",
            "%(name)s",
            "%.2f",
            "%lld",
            "%%",
            "%1",
            "%count%",
            "{}",
            "{0:>3}",
            "{{ user }}",
            "${HOME}",
        ),
        *(
            "{n, plural, one {# cat} other {# cats}}",
            "`ls -l`",
            "&nbsp;",
            '<a href="x>y">',
            "</b>",
            "[url=$url]",
        ),
        *("https://a.org/b_(c)?d=1", "www.a.org", "a.b@c.org", "👨‍👩‍👧", "🇩🇪", "👍🏽", "❤️", "1️⃣"),
    ],
)
def test_a_span_is_found_whole(span):
    assert [own.text for own in find_spans(f"Use {span}, then stop.")] == [span]


@pytest.mark.parametrize(
    "text", ["50% done", "eine 5%ige Lösung", "a < b > c", "It costs $5.", "[empty]", "Acme™ 2 © 3"]
)
def test_ordinary_text_has_no_span(text):
    assert not find_spans(text)


def test_numbers_are_compared_without_their_separators():
    assert numbers("1,234.5 in 2019, %1$s") == numbers("2019: 1 234,5") == numbers("١٢٣٤.٥ ٢٠١٩")
    assert numbers("1.5") != numbers("15")


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Smith paid 3.5 euros, e.g. in the U.S. market.", "He left."],
        ['He said: "Stop.', 'Go home!"', '"Why?" she asked.'],
        ["See www.a.org/B.C now.", "<b>Then</b> wait."],
        ["It is <i>late.", "Go</i> home."],
    ],
)
def test_sentences_are_found(sentences):
    text = " ".join(sentences)
    assert [text[start:end] for start, end in sentence_ranges(text)] == sentences


def test_a_full_stop_inside_a_name_ends_no_sentence():
    assert sentence_ranges("Use C#/.NET or Node.Name. Done.") == [(0, 25), (26, 31)]


def test_sentences_are_found_without_spaces_and_by_language():
    assert sentence_ranges("你好。再见！") == [(0, 3), (3, 6)]
    assert len(sentence_ranges("Am 3. Mai kam er.", "de")) == 1


@pytest.mark.parametrize(
    ("source", "spelling", "output", "expected"),
    [
        ("Move {a} to {b}", LATIN, "Nach Y kommt X", "Nach {b} kommt {a}"),
        ("Move %s to %d", KNOWS_PRINTF, "Nach %d kommt %s", "Nach %s kommt %d"),  # as printf needs them
        ("Open %s", KNOWS_PRINTF, "%s %s öffnen", "%s öffnen"),
        ("Open %s now", KNOWS_PRINTF, "Jetzt % öffnen", "Jetzt %s öffnen"),
        ("Open it", KNOWS_PRINTF, "Öffne %s.", "Öffne."),
        ("Open '%s'", KNOWS_PRINTF, "„%s“ in ‚%s‘ öffnen", "„%s“ in öffnen"),
        ("Go <i></i>🐶", LATIN, "Geh", "Geh <i></i>🐶"),
        ("Go <i></i> on", LATIN, "Go on", "Go <i></i> on"),
        ("Go <b>✅ on</b>", LATIN, "Go on", "Go <b>✅ on</b>"),
        ("Item %s%d*", KNOWS_PRINTF, "Element %s*", "Element %s%d*"),
        ("Use x86_64 or S3TC", LATIN, "Nimm x64 oder S3TC-Bilder", "Nimm x86_64 oder S3TC-Bilder"),
        ("A 3D view of v2.10.", LATIN, "Eine 3D-Ansicht von v2.1.", "Eine 3D-Ansicht von v2.10."),
        ("Size: {w}{h}px", LATIN, "Größe: X", "Größe: {w}{h}px"),
        ("Number 358 runs", LATIN, "Nummer 38 läuft", "Nummer 358 läuft"),
        ("It is 1,234.5 m", LATIN, "Es sind 1 234,5 m", "Es sind 1 234,5 m"),
        ("It is 1.5 m", LATIN, "Es sind 15 m", "Es sind 1.5 m"),
        ("At 10:30 today", LATIN, "Heute um 10.30 Uhr", "Heute um 10.30 Uhr"),
        ("The 1st cat", LATIN, "Die erste Katze", "Die erste Katze"),
        ("Give it to {name}.", LATIN, "Gib es.", "Gib es {name}."),
        ("Open {name}", LATIN, "", "{name}"),
    ],
)
def test_an_output_gets_back_what_it_must_have(source, spelling, output, expected):
    assert Draft(mask(source, spelling), output).finished() == expected


@pytest.mark.parametrize(
    ("source", "expected", "falls"),
    [
        ("See the <b>map</b> now", "Sieh jetzt die <b>Karte</b>", [0, 0, 2.5, 9]),
        ("<b>Cooperation</b> stays a big goal", "Die <b>Zusammenarbeit</b> bleibt ein Ziel", [6, 4, 0, 0, 0]),
        ("Go, <b>dear cat</b>", "Geh, <b>liebe Katze</b>", [0, 3, 9, 9]),
        ("Cats <b>slept well (2018).</b>", "Katzen <b>schliefen gut (2018).</b>", [0, 9, 9, 9, 0, 0, 0]),
    ],
)
def test_a_pair_of_tags_holds_about_as_many_words_as_before_and_the_same_punctuation(source, expected, falls):
    draft = Draft(mask(source, LATIN), expected.replace("<b>", "").replace("</b>", ""))
    [content] = draft.doubts(of_marks=True)
    draft.falls[content] = np.array(falls, float)
    assert draft.finished() == expected


def test_a_no_break_space_between_words_is_read_as_a_plain_one():
    assert mask("Page\xa07 has\u202fone\xa0?", LATIN).shown == "Page 7 has one\xa0?"


def test_a_list_of_codes_is_not_recased():
    assert mask("DK, AT, BE.", LATIN).shown == "DK, AT, BE."
    assert mask("BE AT HOME.", LATIN).shown == "Be at home."


def test_a_forced_term_replaces_the_models_own_word_even_if_the_model_repeats_that():
    draft = Draft(mask("Add a node here", LATIN, Glossary([("node", "Knoten")])), "Hier einen Node anlegen")
    assert draft.forced_start() == "Hier einen Knoten"
    assert draft.continued("Hier einen Knoten-Node anlegen").finished() == "Hier einen Knoten anlegen"
    assert draft.continued("Hier einen Knoten Nodes").finished() == "Hier einen Knoten Nodes"


def test_nothing_is_inserted_inside_a_hyphenated_word():
    assert (
        Draft(mask("Set the %s of child nodes", LATIN), "Die Kind-Knoten").finished() == "Die %s Kind-Knoten"
    )


@given(st.lists(st.sampled_from([*"aAé ,'-.?1%", "www", "cat", "Dog", "BIG"]), max_size=6).map("".join))
def test_a_plain_sentence_is_one_that_nothing_would_change(text):
    for line in (f"A cat{text}", f"BIG DOG{text}", f"Go To My Dog{text}", text):
        if is_plain(line, LATIN):
            assert sentence_ranges(line) == [(0, len(line))]
            assert mask(line, LATIN) == MaskedSentence(line, line)
    assert is_plain("A cat, a dog.", LATIN)


def test_the_longest_term_wins_and_capitals_match_only_capitals():
    glossary = Glossary(
        [("node", "Knoten"), ("Root node", "Wurzel"), ("IT", "EDV"), ("node", "Node"), ("猫", "cat")]
    )
    text = "it is the root node of a Node, not nodes, in IT 黑猫白"
    assert [(text[start:end], targets) for (start, end), targets in glossary.find(text)] == [
        ("root node", ("Wurzel",)),
        ("Node", ("Knoten", "Node")),
        ("IT", ("EDV",)),
        ("猫", ("cat",)),
    ]


WORDS = [
    "cat",
    "dog",
    "X",
    "%s",
    "%d",
    "{a}",
    "17",
    "x86_64",
    "3.5",
    "Łódź",
    "😀",
    "→",
    ",",
    "http://a.org/b",
    '<x id="9"/>',
]
TEXTS = st.recursive(
    st.sampled_from(WORDS),
    lambda inner: st.builds(
        lambda parts, name: f"<{name}>{' '.join(parts)}</{name}>" if name else " ".join(parts),
        st.lists(inner, max_size=4),
        st.sampled_from(["", "b", "i"]),
    ),
    max_leaves=12,
)


@pytest.mark.parametrize("spelling", [LATIN, KNOWS_PRINTF])
@settings(phases=[Phase.generate])
@given(
    st.lists(TEXTS, max_size=4),
    st.lists(st.sampled_from(["Hund", "X", "Y", "%s", "%", "17", "9", ".", "猫", "<b>"]), max_size=8),
    st.integers(0, 99),
)
def test_any_output_with_any_alignment_ends_with_every_span_and_well_nested(spelling, parts, words, seed):
    random.Random(seed).shuffle(parts := [*parts, "word"])
    source = " ".join(parts)
    draft = Draft(mask(source, spelling, Glossary([("dog", "Köter")])), " ".join(words))
    for place in draft.doubts(of_marks=True):
        draft.falls[place] = np.random.default_rng(seed).normal(0, 3, len(draft.words))
    text = draft.finished()
    assert placeholders(text) == placeholders(source)
    assert [span.text for span in find_spans(text) if span.text in ("%s", "%d")] == [
        span.text for span in find_spans(source) if span.text in ("%s", "%d")
    ]
    for kept in ("😀", "17", "3.5", "x86_64", *["Łódź", "→"] * (spelling is LATIN)):
        assert text.count(kept) >= source.count(kept)
    assert text.count("Köter") == source.count("dog")
    ElementTree.fromstring(f"<root>{text}</root>")


def test_a_term_matches_with_its_accents_composed_or_not():
    for term, text in (("cafe\u0301", "café"), ("café", "cafe\u0301")):
        assert list(Glossary([(term, "Lokal")]).find(text)) == [((0, len(text)), ("Lokal",))]
