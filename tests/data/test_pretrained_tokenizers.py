"""Pretrained tokenizers beside transformers' own, as they are read, adapted and written back."""

import json
from functools import cache
from pathlib import Path

import pytest

from onmtlite.data.adaptation import refit_lexicon, row_sources
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.pretrained_tokenizers.reading import load_lexicon
from onmtlite.data.pretrained_tokenizers.writing import write_tokenizer
from onmtlite.errors import UserError
from tests.pretrained_models import (
    ENGLISH,
    GERMAN,
    KINDS,
    LANGUAGES,
    LINES,
    copy_of,
    reference_tokenizer,
    tiny_folder,
)

ODD = ["  two  spaces ", "tab\there", "no\xa0break", "ﬁ ① …", "Öl {{x}} 猫犬 🙂", "e\u0301", "a . b ,c"]
NEW = ["Öffnen {name} ÄÄ", "Die {{Öl}}-Datei 猫犬 Ä"]


@cache
def lexicon_of(kind):
    return load_lexicon(str(tiny_folder(kind))).prompted(None, *LANGUAGES.get(kind, ()))


def assert_agrees(lexicon, reference, lines):
    for line in lines:
        assert lexicon.src.encode(line) == reference(line).input_ids, line
        target = [*lexicon.tgt.encode(line), lexicon.tgt.vocab.specials.eos]
        assert target == reference(text_target=line).input_ids, line
        text = reference.decode(target[len(lexicon.forced_start) :], skip_special_tokens=True)
        assert lexicon.tgt.decode(target) == text, line


def refitted(lexicon, lines, trims=False):
    seen = {
        name: [token for line in lines for token in side.tokens(line)] for name, side in lexicon.sides.items()
    }
    return refit_lexicon(lexicon, seen, trims)


def exported(lexicon, kind):
    (folder := Path("out")).mkdir()
    config = json.loads((tiny_folder(kind) / "config.json").read_bytes()) | write_tokenizer(lexicon, folder)
    config |= {"vocab_size": len(lexicon.src.vocab), "decoder_vocab_size": len(lexicon.tgt.vocab)}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_ids_and_text_are_those_of_transformers(kind):
    lexicon = lexicon_of(kind)
    assert_agrees(lexicon, reference_tokenizer(tiny_folder(kind), kind), LINES + ODD)
    assert Lexicon.from_header(json.loads(json.dumps(lexicon.to_header()))) == lexicon
    assert lexicon.shares_vocab == (kind != "marian-separate")


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_the_older_files_give_the_same_lexicon(kind):
    (copy_of(kind, "old") / "tokenizer.json").unlink()
    old, new = load_lexicon("old"), lexicon_of(kind)
    assert old.src.vocab == new.src.vocab
    assert [old.src.encode(line) for line in LINES + ODD] == [new.src.encode(line) for line in LINES + ODD]


@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_new_characters_survive_here_and_in_the_export(kind, trims):
    lines = [*GERMAN[:2], *NEW]
    old = lexicon_of(kind)
    if trims and kind == "marian-separate":
        with pytest.raises(UserError, match="one vocabulary for both sides"):
            refitted(old, lines, trims)
        return
    new = refitted(old, lines, trims)
    assert [new.tgt.decode(new.tgt.encode(line)) for line in lines] == lines
    assert new.tgt.tokens(GERMAN[0]) == old.tgt.tokens(GERMAN[0])
    assert refitted(new, lines, trims) == new
    if trims and kind != "byt5":
        assert len(new.tgt.vocab) < len(refitted(old, lines).tgt.vocab)
        assert new.tgt.decode(new.tgt.encode(GERMAN[2])) == GERMAN[2]
    folder = exported(new, kind)
    assert_agrees(new, reference_tokenizer(folder), LINES + NEW)
    again = load_lexicon(str(folder))
    assert (again.tgt.vocab, again.prompt) == (new.tgt.vocab, new.prompt)
    assert [again.src.encode(line) for line in LINES + NEW] == [new.src.encode(line) for line in LINES + NEW]


def test_a_new_row_starts_from_its_relatives_and_the_others_keep_theirs():
    old = lexicon_of("t5").tgt
    new = refitted(lexicon_of("t5"), ["Ö {"], trims=True).tgt
    rows = dict(zip(new.vocab.tokens, map(old.vocab.decode, row_sources(old, new)), strict=True))
    assert (rows.pop("Ö"), rows.pop("{")) == (["ö", "O"], ["("])
    assert all(sources == [token] for token, sources in rows.items())


@pytest.mark.parametrize(
    ("kind", "language"),
    [("nllb", "bar_Latn"), ("mbart-50", "bavarian"), ("m2m100", "bar"), ("marian", "bar")],
)
def test_a_new_language_gets_a_tag(kind, language):
    old = lexicon_of(kind)
    with pytest.raises(UserError, match=rf"-tgt_lang {language} is not among .* It has .*de.*-add_langs"):
        old.prompted(tgt_lang=language)
    new = refitted(old.prompted(tgt_lang=language, add_langs=[language]), GERMAN)
    side = new.src if kind == "marian" else new.tgt
    tag = side.encode("Hund")[0]
    assert language in side.vocab.tokens[tag]
    assert len(row_sources(old.tgt, new.tgt)[tag]) > 1
    folder = exported(new, kind)
    assert reference_tokenizer(folder).convert_tokens_to_ids(side.vocab.tokens[tag]) == tag
    again = load_lexicon(str(folder))
    assert (again.prompt, again.forced_start) == (new.prompt, new.forced_start)


def test_the_prefix_is_text_before_the_source():
    plain = lexicon_of("t5")
    for prefix in ("translate English to German:", "translate English to German: "):
        prompted = plain.prompted(prefix)
        assert prompted.src.encode("a dog") == plain.src.encode("translate English to German: a dog")
        assert prompted.tgt == plain.tgt
        assert prompted.src.encode(" ") == []
    assert load_lexicon(str(exported(prompted, "t5"))).src.encode("a dog") == prompted.src.encode("a dog")


def test_languages_are_required_where_there_are_tags_and_refused_elsewhere():
    with pytest.raises(UserError, match="give -src_lang, one of deu_Latn, eng_Latn"):
        load_lexicon(str(tiny_folder("nllb"))).require_languages()
    with pytest.raises(UserError, match="no tag for -tgt_lang"):
        lexicon_of("t5").prompted(tgt_lang="de")


def test_the_forced_start():
    starts = {kind: lexicon_of(kind).tgt.vocab.decode(lexicon_of(kind).forced_start) for kind in KINDS}
    wanted = {"bart": ["<s>"], "mbart-50": ["de_DE"], "m2m100": ["__de__"], "nllb": ["deu_Latn"]}
    assert {kind: start for kind, start in starts.items() if start} == wanted


def test_marian_reads_a_typed_tag_and_notices_a_wrong_one():
    src, line = lexicon_of("marian").src, f">>nld<< {ENGLISH[0]}"
    assert src.encode(line) == reference_tokenizer(tiny_folder("marian"))(line).input_ids
    assert lexicon_of("marian").prompted(tgt_lang="nld").src.encode(ENGLISH[0]) == src.encode(line)
    assert (src.mistyped_tag(line), src.mistyped_tag(">>nl<< A dog.")) == (None, ">>nl<<")


def test_nllb_may_put_the_language_last():
    settings = copy_of("nllb", "old") / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_bytes()) | {"legacy_behaviour": True}))
    src = load_lexicon("old").prompted(None, *LANGUAGES["nllb"]).src
    assert src.encode(ENGLISH[0]) == reference_tokenizer("old", "nllb")(ENGLISH[0]).input_ids


@pytest.mark.parametrize("kind", ["t5", "bart", "nllb", "byt5"])
def test_text_that_spells_a_special_token_stays_text(kind):
    line = "a </s> <pad> deu_Latn b"
    tgt = refitted(lexicon_of(kind), [line]).tgt
    assert tgt.decode(tgt.encode(line)) == line


@pytest.mark.parametrize(
    ("kind", "file", "content", "cause"),
    [
        ("marian", "target.spm", None, "has no target.spm"),
        ("marian", "source.spm", "junk", "not a SentencePiece model"),
        ("marian", "vocab.json", '{"a": 0}', "damaged"),
        ("t5", "tokenizer.json", "{", "not valid JSON"),
        ("t5", "tokenizer.json", '{"model": 1}', "damaged"),
        (
            "mbart-50",
            "tokenizer_config.json",
            '{"tokenizer_class": "MBartTokenizer"}',
            "tokenizer MBartTokenizer",
        ),
    ],
)
def test_bad_files_are_refused_with_their_cause(kind, file, content, cause):
    (path := copy_of(kind, "bad") / file).unlink()
    if content:
        path.write_text(content)
    with pytest.raises(UserError, match=cause):
        load_lexicon("bad")
