"""Each format, with a translation that puts the text in capitals."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from onmtlite import UserError
from onmtlite.documents.formats import Translated, base, format_of, translate_document
from onmtlite.documents.formats.base import parse_document
from onmtlite.documents.glossary import read_glossary
from onmtlite.documents.spans import blanked, find_spans

PO = r"""# Header
msgid ""
msgstr ""
"Project-Id-Version: x\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=3; plural=n==1 ? 0 : n<5 ? 1 : 2;\n"

#. For translators
#: a.c:1
#, c-format
msgctxt "menu"
msgid "%d file"
msgid_plural "%d files"
msgstr[0] "%d plik"
msgstr[1] ""
msgstr[2] ""

msgid "Kept"
msgstr   "Bleibt"

#, fuzzy
#| msgid "Older"
msgid "Old"
msgstr "Alt"

msgid ""
"Say \"hi\"\n"
"now\n"
msgstr ""

#~ msgid "Gone"
#~ msgstr ""
"""
XLIFF_1 = """<?xml version="1.0" encoding="UTF-8"?>
<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"><file original="a"><body>
  <!-- a comment -->
  <trans-unit id="1">
    <source>Cats &amp; <g id="7" ctype="bold">dogs</g> of <ph id="8">&lt;name&gt;</ph></source>
  </trans-unit>
  <trans-unit id="2"><source>Kept</source><target>Bleibt</target></trans-unit>
  <trans-unit id="3"><source>Old</source><target state="needs-review-translation">Alt</target></trans-unit>
  <group translate="no"><trans-unit id="4"><source>Brand</source></trans-unit></group>
</body></file></xliff>
"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de">
<file id="f"><unit id="1"><segment><source>A <pc id="1">cat</pc></source></segment>
<segment><source>Kept</source><target>Bleibt</target></segment></unit></file></xliff>
"""
HTML = """<!DOCTYPE html>
<html><head><title>Cats &amp; dogs</title><style>p > b { color: red }</style></head>
<body><!-- a comment -->
<p class=x>
  Press <b>the <a href="a?b=1&amp;c" title='A tip'>red</a> key</b>
  or <code>ctrl <i>x</i></code>.<br>Next <img src=a.png alt="A cat"> one
<pre>kept  as is</pre><p translate="no">Brand</p><script>if (a < b) go("now")</script>
<a href="/">Home</a> | <a href="/b">Shop</a>
</body></html>
"""
MARKDOWN = """---
title: kept
---
# A *title* #

> Some **bold _text_** with `code`, [a link](http://a.org/b.c "tip").
> Then [ref], <http://b.org> and snake_case\\*.\x20\x20
> Next ![cat](c.png) line[^1]

- [x] one
  1. two

| a \\| b | c |
|---|---|

```sh
kept
```

<p align="center">Inner</p>

[ref]: http://c.org
"""
SRT = """1
00:00:01,000 --> 00:00:02,000
This sentence goes on,

2
00:00:02,000 --> 00:00:03,500 X1:1
over two cues
and two lines.

7
00:00:09,000 --> 00:00:10,000
- <i>Who?</i>
- Me.
"""
SAMPLES = {
    "a.po": PO,
    "a.xlf": XLIFF_1,
    "b.xlf": XLIFF_2,
    "a.html": HTML,
    "a.md": MARKDOWN,
    "a.srt": SRT,
    "a.txt": " one\n\ntwo",
}


def shout(segments):
    for _, text in segments:
        bare = blanked(text, find_spans(text))
        yield Translated(
            "".join(own if new == "\0" else own.upper() for own, new in zip(text, bare, strict=True)), 0.5
        )


def shouted(name, text=None):
    return translate_document((text or SAMPLES[name]).encode(), name, shout).decode()


def replaced(text, *changes):
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize("name", SAMPLES)
def test_with_nothing_translated_a_file_keeps_its_bytes(name):
    text = shouted(name) if name.endswith((".po", ".xlf")) else SAMPLES[name]
    content = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    assert (
        translate_document(content, name, lambda segments: [Translated(own.text) for own in segments])
        == content
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_from_windows_is_translated_alike_and_stays_one(name):
    assert shouted(name.upper(), "\ufeff" + SAMPLES[name].replace("\n", "\r\n")) == "\ufeff" + shouted(
        name
    ).replace("\n", "\r\n")


def test_po_gets_only_its_missing_translations_marked_fuzzy():
    note = "# Machine translation, confidence 0.50\n"
    assert shouted("a.po") == replaced(
        PO,
        (
            "#. For translators\n#: a.c:1\n#, c-format",
            f"{note}#. For translators\n#: a.c:1\n#, fuzzy, c-format",
        ),
        ('msgstr[1] ""\nmsgstr[2] ""', 'msgstr[1] "%d FILES"\nmsgstr[2] "%d FILES"'),
        ('msgid ""\n"Say', f'{note}#, fuzzy\nmsgid ""\n"Say'),
        ('"now\\n"\nmsgstr ""', '"now\\n"\nmsgstr ""\n"SAY \\"HI\\"\\n"\n"NOW\\n"'),
    )


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext's msgfmt")
@pytest.mark.parametrize("is_template", [False, True])
def test_msgfmt_accepts_what_a_model_wrote_into_a_po_file(translator, is_template):
    text = PO + '\n#, c-format\nmsgid "\\nA man sees %d of %s at 50%%.\\n"\nmsgstr ""\n'
    text += '\n#, python-brace-format\nmsgid "{who} likes {what}"\nmsgstr ""\n'
    if is_template:
        text = replaced(
            text,
            ("UTF-8", "CHARSET"),
            ("nplurals=3; plural=n==1 ? 0 : n<5 ? 1 : 2", "nplurals=INTEGER; plural=EXPRESSION"),
            ('msgstr[2] ""\n', ""),
        )
    Path("out.po").write_bytes(translator.translate_document(text.encode(), "a.pot"))
    checked = subprocess.run(["msgfmt", "--check", "--use-fuzzy", "out.po"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr


def test_xliff_gets_targets_with_its_own_inline_elements_marked_for_review():
    target = '<target state="needs-review-translation" state-qualifier="mt-suggestion">'
    content = 'CATS &amp; <g id="7" ctype="bold">DOGS</g> OF <ph id="8">&lt;name&gt;</ph>'
    note = '<note from="onmtlite">Machine translation, confidence 0.50</note>'
    assert shouted("a.xlf") == replaced(
        XLIFF_1, ("</ph></source>", f"</ph></source>\n    {target}{content}</target>\n    {note}")
    )
    assert shouted("b.xlf") == replaced(
        XLIFF_2,
        (
            '<unit id="1"><segment>',
            '<unit id="1"><notes><note category="onmtlite">Machine translation, confidence 0.50</note>'
            '</notes><segment state="translated" subState="onmtlite:needs-review">',
        ),
        ("</pc></source>", '</pc></source><target>A <pc id="1">CAT</pc></target>'),
    )


def test_html_changes_only_in_its_text():
    assert shouted("a.html") == replaced(
        HTML,
        ("Cats &amp; dogs", "CATS &amp; DOGS"),
        ("Press <b>the ", "PRESS <b>THE "),
        ("'A tip'>red</a> key</b>\n  or", '"A TIP">RED</a> KEY</b> OR'),
        ('Next <img src=a.png alt="A cat"> one', 'NEXT <img src=a.png alt="A CAT"> ONE'),
        ("Home", "HOME"),
        ("Shop", "SHOP"),
    )


def test_markdown_changes_only_in_its_text():
    assert shouted("a.md") == replaced(
        MARKDOWN,
        ("A *title*", "A *TITLE*"),
        ("Some **bold _text_** with `code`, [a link]", "SOME **BOLD _TEXT_** WITH `code`, [A LINK]"),
        ("\n> Then [ref], <http://b.org> and snake_case", " THEN [REF][ref], <http://b.org> AND SNAKE_CASE"),
        ("Next ![cat](c.png) line", "NEXT ![cat](c.png) LINE"),
        ("one\n  1. two", "ONE\n  1. TWO"),
        ("| a \\| b | c |", "| A \\| B | C |"),
        ("Inner", "INNER"),
    )


def test_an_alerts_label_and_footnotes_keep_their_own_lines():
    text = "> [!NOTE]\n> Read it.[^a]\n\n[^a]: First one.\n[^b]: Second one.\n"
    document = parse_document(text.encode(), "a.md", format_of("a.md", "parse"))
    assert [own.line for own in document.segments] == [1, 2, 4, 5]
    new = [Translated(own.text.replace("it", "es").replace("one", "eins"), 1) for own in document.segments]
    assert document.write(new).decode() == text.replace("it", "es").replace("one", "eins")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.html", '<p title="a">b</p>', '<p title="1. &lt;*&quot;ü">1. &lt;*"ü</p>'),
        ("a.html", '<meta charset="latin1">b', '<meta charset="latin1">1. &lt;*"&#252;'),
        ("a.md", "b", '1\\. \\<\\*"ü'),
    ],
)
def test_a_translation_stays_text(name, text, expected):
    assert (
        translate_document(
            text.encode(), name, lambda segments: [Translated('1. <*"ü')] * len(segments)
        ).decode()
        == expected
    )


def test_cues_of_one_sentence_are_translated_together_and_keep_their_times():
    assert base.parse_document(SRT.encode(), "a.srt").segments == [
        (1, "This sentence goes on, over two cues and two lines."),
        (10, "- <i>Who?</i>\n- Me."),
    ]
    assert shouted("a.srt") == SRT.upper().replace("I>", "i>")
    short = translate_document(
        SRT.encode(), "a.srt", lambda segments: [Translated("Ja"), Translated("")]
    ).decode()
    assert short == replaced(SRT, ("This sentence goes on,", "Ja"), ("over two cues\nand two lines.", "Ja"))
    twice = translate_document(
        SRT.encode(), "a.srt", lambda segments: [Translated("no no no no")] * 2
    ).decode()
    assert "X1:1\nno\nno\n" in twice


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.po", 'msgid "a"\nmsgstr "b', "a.po:2: "),
        ("a.po", 'msgid "a"\nmsgstr "b"\n\nmsgid "c"\n', "a.po:4: "),
        ("a.po", '\nmsgstr "b"\n', "a.po:2: "),
        ("a.po", 'msgid "a"\nmsgid_plural "b"\nmsgstr[0] ""\nmsgid_plural "c"\n', "a.po:4: "),
        ("a.xlf", XLIFF_1.replace("</g>", ""), "a.xlf:5: not well-formed"),
        ("a.xlf", XLIFF_1[:-20], "a.xlf:10: not well-formed"),
        ("a.xlf", "\n<html/>", "a.xlf:2: starts with <html>"),
        ("a.xlf", "<xliff>\n<trans-unit/></xliff>", "a.xlf:2: <trans-unit> has no <source>"),
        ("a.xlf", "<xliff>" + "<group>" * 300, "a.xlf:1: not well-formed"),
        ("a.xlf", '<!DOCTYPE xliff [<!ENTITY a "aa">]><xliff>&a;</xliff>', "a.xlf:1: declares entities"),
        ("a.xlf", '<!DOCTYPE xliff [<!ENTITY a SYSTEM "mine.dtd">]><xliff>&a;</xliff>', "declares entities"),
        (
            "a.xlf",
            '<!DOCTYPE xliff SYSTEM "mine.dtd">\n<xliff>&a;</xliff>',
            "a.xlf:2: Entity 'a' not defined",
        ),
        ("a.srt", SRT.replace("02,000 -->", "02,000 ->"), "a.srt:5: "),
        ("a.srt", SRT.replace("on,\n\n", "on,\n"), "a.srt:1: "),
        ("a.html", "<p>a\n<script>b", "a.html:2: <script> is never closed"),
        ("a.html", "<p>a</p>\n<a href='b", "a.html:2: "),
        ("a.html", "<b>" * 101 + "a" + "</b>" * 101, "a.html:1: markup is nested more than 100"),
        ("a.md", "\n" + ">" * 101 + " a", "a.md:2: blocks are nested more than 100"),
        ("a.txt", "a\nb\udce4", "a.txt:2: the line is not UTF-8"),
        ("a.docx", "a", "must end in one of"),
    ],
    ids=lambda value: re.sub(r"\W", "", value)[:12],
)
def test_a_malformed_file_gets_one_error_with_its_line(name, text, message):
    Path("mine.dtd").write_text('<!ENTITY a "read">')
    with pytest.raises(UserError, match=re.escape(message)):
        translate_document(text.encode(errors="surrogateescape"), name, shout)


def test_a_file_past_the_size_limit_is_refused_as_it_is_read(monkeypatch):
    monkeypatch.setattr(base, "MAX_DOCUMENT_BYTES", 1 << 20)
    Path("a.po.gz").write_bytes(gzip.compress(b"\n" * (2 << 20)))
    with pytest.raises(UserError, match="larger than 1 MiB"):
        base.read_whole("a.po.gz")


def test_po_and_xliff_give_pairs_to_train_on():
    for name in ("a.po", "a.xlf"):
        Path(name).write_text(SAMPLES[name].replace("Bleibt", "Blei\u2028bt"))
    assert list(format_of("a.po", "pairs").pairs("a.po")) == [
        (12, "%d file", "%d plik", ""),
        (12, "%d files", "", "untranslated"),
        (18, "Kept", "Blei\u2028bt", ""),
        (23, "Old", "Alt", "fuzzy"),
        (26, 'Say "hi"\nnow\n', "", "untranslated"),
    ]
    assert list(format_of("a.xlf", "pairs").pairs("a.xlf")) == [
        (5, 'Cats & <g id="1">dogs</g> of <x id="2"/>', "", "untranslated"),
        (7, "Kept", "Blei\u2028bt", ""),
        (8, "Old", "Alt", "fuzzy"),
    ]


TBX = """<martif type="TBX" xml:lang="en"><text><body><termEntry>
<langSet xml:lang="de"><tig><term>Node</term>
<termNote type="administrativeStatus">deprecatedTerm-admn-sts</termNote></tig>
<tig><term>Knoten, klein</term></tig></langSet>
<langSet xml:lang="en-US"><tig><term>node</term></tig></langSet>%s</termEntry></body></text></martif>"""
FRENCH = '<langSet xml:lang="fr"><tig><term>nœud</term></tig></langSet>'


@pytest.mark.parametrize(
    ("name", "text", "languages"),
    [
        ("a.tsv", "node\tKnoten, klein\n", ()),
        ("a.tsv", "\ufeffSource\tTarget\tNote\r\n\r\n node \tKnoten, klein\ta source\r\n", ()),
        ("a.csv", 'node,"Knoten, klein"\n,\n', ()),
        ("a.csv", "target;source\nKnoten, klein;node\n", ()),
        ("a.csv", 'fr,DE,en\nnœud,"Knoten, klein",node\n', ("en", "de")),
        ("a.tbx", TBX % "", ()),
        ("a.tbx", TBX % FRENCH, ("en", "de")),
    ],
)
def test_glossaries_as_people_save_them(name, text, languages):
    Path(name).write_bytes(text.encode())
    assert list(read_glossary(name, languages).find("source node")) == [((7, 11), ("Knoten, klein",))]


@pytest.mark.parametrize(
    ("row", "is_term"),
    [("en-US,de", False), ("English,German", False), ("English,Englisch", True), ("in use,en cours", True)],
)
def test_a_first_row_of_two_languages_is_no_term(row, is_term):
    Path("a.csv").write_text(f"{row}\nnode,Knoten\n")
    assert len(read_glossary("a.csv")) == 1 + is_term


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "a\tb\nnode Knoten\n", "a.tsv:2: expected a term and its translation"),
        ("a.csv", 'a,b\n"c,d\n', "a.csv:2: "),
        ("a.tsv", "\n", "holds no terms"),
        ("a.tbx", TBX % FRENCH, "has the languages de, en-us, fr; choose two with -glossary_langs"),
    ],
)
def test_an_unclear_glossary_is_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(UserError, match=message):
        read_glossary(name)


def test_front_matter_may_have_spaces_after_its_dashes():
    document = parse_document(b"--- \ntitle: Guide \n--- \n# Start \n", "a.md")
    assert [segment.text for segment in document.segments] == ["Start"]
