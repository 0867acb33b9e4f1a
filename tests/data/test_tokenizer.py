"""Text to ids and back, with subwords that are learnt here."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onmtlite.data.lexicon import Lexicon
from tests.helpers import made_up_sentences, refused, run, write_lines

SPACED = ["Prêt\u202f?", "1\xa0000 euros", "«\xa0oui\xa0»", "你好\u3000吗"]
PREPROCESS = "preprocess -train_src a -train_tgt a -save_data d"


def learnt(lines, flags):
    write_lines("a", [*made_up_sentences(30), *lines])
    run(f"{PREPROCESS} -subword_vocab_size 50 {flags}")
    return Lexicon.load("d.vocab.pt").tgt


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "char"])
def test_learnt_subwords_give_back_no_break_spaces(algorithm):
    side = learnt(SPACED, f"-subword {algorithm}")
    assert [side.decode(side.encode(line)) for line in SPACED] == SPACED
    assert side.decode(side.encode(" ka \t lo ")) == "ka lo"


def test_spaces_that_the_training_text_lacks_count_as_plain_ones():
    side = learnt([], "-subword bpe")
    assert side.encode("ka\xa0lo") == side.encode("ka lo")


@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "char"])
def test_byte_fallback_spells_any_character(algorithm):
    side = learnt([], f"-subword {algorithm} -subword_byte_fallback")
    characters = st.characters(exclude_categories=["Cs", "Cc", "Zl", "Zp"], exclude_characters=" ▁")

    @given(st.text(characters) | st.sampled_from([*SPACED, "<unk>", "</s>", "<0x41>", "🙂"]))
    def check(text):
        line = side.normalized(f"ka {text}lo")
        assert side.decode(side.encode(line)) == line

    check()


def test_byte_fallback_names_a_size_that_suffices():
    write_lines("a", made_up_sentences(30))
    command = f"{PREPROCESS} -subword bpe -subword_byte_fallback -subword_vocab_size"
    size = int(refused(f"{command} 5").partition("at least ")[2].partition(",")[0])
    refused(f"{command} {size - 1}")
    run(f"{command} {size}")


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("<2es> A dog.", "<2es>"),
        ("<2fr>A dog.", "<2fr>A"),
        ("<2fr> A dog.", None),
        ("A dog.", None),
        ("<b>A dog.</b>", None),
    ],
)
def test_a_mistyped_tag_is_noticed(line, named):
    write_lines("a", ["A dog."])
    corpora = "".join(f"  {to}: {{path_src: a, path_tgt: a, src_prefix: <2{to}>}}\n" for to in ("de", "fr"))
    Path("c.yaml").write_text(f"transforms: [prefix]\ndata:\n{corpora}")
    run("preprocess -config c.yaml -save_data d")
    src = Lexicon.load("d.vocab.pt").src
    assert (src.tags, src.mistyped_tag(line)) == (("<2de>", "<2fr>"), named)
