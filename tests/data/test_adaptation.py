"""New data for a trained or pretrained model, from the command's options to ids."""

import logging
from pathlib import Path

import pytest

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.data.lexicon import Lexicon
from onmtlite.data.opening import open_training_data
from onmtlite.data.pretrained_tokenizers.reading import load_lexicon
from onmtlite.data.pretrained_tokenizers.writing import write_tokenizer
from onmtlite.errors import UserError
from onmtlite.options import Config
from tests.helpers import made_up_sentences, refused, run, write_lines
from tests.pretrained_models import ENGLISH, GERMAN, reference_tokenizer, tiny_folder

TINY = "-rnn_size 8 -word_vec_size 8 -layers 1 -optim adam -learning_rate 0.001"
SOURCES, TARGETS = [*ENGLISH[:2], "Open {{name}}"], [*GERMAN[:2], "Öffnen {{name}}"]
FILES = {"train_src": ["a.en"], "train_tgt": ["a.de"], "src_seq_length": 200, "tgt_seq_length": 200}
PREPROCESS = "preprocess -train_src a.en -train_tgt a.de -src_seq_length 200 -tgt_seq_length 200 -save_data d"


@pytest.fixture(autouse=True)
def _files():
    write_lines("a.en", SOURCES)
    write_lines("a.de", TARGETS)


def opened(model, **options):
    lexicon = model if isinstance(model, Lexicon) else load_lexicon(str(tiny_folder(model)))
    return open_training_data(Config({"num_workers": 0, **options}), lexicon, cache="m")


def pairs_of(data):
    dataset = data.train.sample(100)
    return sorted((dataset[n].src.tolist(), list(dataset[n].tgt)) for n in range(len(dataset)))


def encoded(lexicon):
    return sorted(zip(map(lexicon.src.encode, SOURCES), map(lexicon.tgt.encode, TARGETS), strict=True))


def block(**corpora):
    files = "path_src: a.en, path_tgt: a.de"
    return "{" + ", ".join(f"{name}: {{{files}, {keys}}}" for name, keys in corpora.items()) + "}"


@pytest.mark.parametrize("through", ["preprocess", "files"])
def test_update_vocab_adds_and_lists_characters_that_the_subwords_lack(through):
    write_lines("old", made_up_sentences(50))
    run(f"train -train_src old -train_tgt old -subword bpe -subword_vocab_size 30 {TINY} -train_steps 1")
    write_lines("new", ["{ka} <lo>", "ka {} mi"])
    data = "-train_src new -train_tgt new"
    if through == "preprocess":
        run(f"preprocess {data} -src_vocab model_step_1.pt -save_data d")
        data = "-data d"
    log = run(f"train {data} -train_from model_step_1.pt -update_vocab -train_steps 2")
    assert {*"{}<>"} <= {*log.partition("tgt vocabulary: ")[2].splitlines()[0].split()}
    tgt = Checkpoint.open("model_step_2.pt").lexicon.tgt
    assert tgt.decode(tgt.encode("}ka{ <mi>")) == "}ka{ <mi>"


def test_a_new_tag_is_added_and_listed():
    run(f"train -train_src a.en -train_tgt a.de {TINY} -train_steps 1")
    Path("c.yaml").write_text(f"data: {block(back='src_prefix: <bt>, transforms: [prefix]')}")
    log = run("train -config c.yaml -train_from model_step_1.pt -train_steps 2")
    assert "Added 1 token to the src vocabulary: <bt>" in log
    src = Checkpoint.open("model_step_2.pt").lexicon.src
    assert src.vocab.decode(src.encode("Open")) == ["<bt>", "Open"]


@pytest.mark.parametrize("trims", [False, True])
def test_files_a_block_and_prepared_data_give_a_pretrained_model_the_same_ids(trims, caplog):
    options = {"src_prefix": "to German:", "trim_vocab": trims}
    with caplog.at_level(logging.INFO, "onmtlite"):
        data = opened("t5", **FILES, **options)
    assert "Added 3 tokens to the src and tgt vocabulary: { } Ö" in caplog.text
    lexicon = data.lexicon
    assert lexicon.src.decode(lexicon.src.encode(SOURCES[2])) == f"to German: {SOURCES[2]}"
    assert pairs_of(data) == encoded(lexicon)
    run(f"{PREPROCESS} -src_vocab {tiny_folder('t5')} -src_prefix 'to German:' -trim_vocab {trims}")
    for other in (
        opened("t5", data=block(one="src_prefix: 'to German:'"), trim_vocab=trims),
        opened("t5", data=block(one="transforms: [prefix, filtertoolong]"), **options),
        opened("t5", data="d"),
        opened(lexicon, **FILES),  # as a resumed run does
        opened(lexicon, **FILES, **options),
        opened(lexicon, data="d"),
    ):
        assert other.lexicon == lexicon
        assert pairs_of(other) == encoded(lexicon)


def test_prepared_data_must_come_from_the_same_model_and_prefix():
    run(f"{PREPROCESS} -src_vocab {tiny_folder('t5')} -src_prefix one")
    with pytest.raises(UserError, match="give it to preprocess"):
        opened("t5", data="d", src_prefix="two")
    with pytest.raises(UserError, match="prepared differently"):
        opened("bart", data="d")
    assert "give -src_lang" in refused(f"{PREPROCESS} -src_vocab {tiny_folder('nllb')} -overwrite")


def test_each_corpus_has_its_own_language():
    corpora = {"de": "tgt_lang: deu_Latn", "bar": "tgt_lang: bar_Latn"}
    options = {"src_lang": "eng_Latn", "add_langs": ["bar_Latn"]}
    data = opened("nllb", data=block(**corpora), **options)
    tags = [data.lexicon.tgt.vocab.tokens[tgt[0]] for _, tgt in pairs_of(data)]
    assert sorted(tags) == ["bar_Latn"] * 3 + ["deu_Latn"] * 3
    assert data.lexicon.prompt == {"src_lang": "eng_Latn"}
    validated = opened("nllb", data=block(**corpora, valid="tgt_lang: bar_Latn"), **options)
    assert validated.lexicon.prompt["tgt_lang"] == "bar_Latn"
    with pytest.raises(UserError, match="The corpus other lacks tgt_lang"):
        opened(validated.lexicon, data=block(**corpora, other="weight: 1"))


@pytest.mark.parametrize("keys", ["transforms: [tokendrop]", "tgt_prefix: x", "src_suffix: x"])
def test_nothing_else_may_change_a_pretrained_models_tokens(keys):
    with pytest.raises(UserError, match="tokenises its text itself"):
        opened("t5", data=block(one=keys))


def test_a_cut_source_keeps_its_end_token():
    data = opened("bart", **FILES, src_seq_length_trunc=5)
    vocab = data.lexicon.src.vocab
    assert {(len(src), *vocab.decode([src[0], src[-1]])) for src, _ in pairs_of(data)} == {(5, "<s>", "</s>")}


@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_a_character_of_the_targets_is_no_longer_normalised(kind, capfd):
    write_lines("a.de", [*TARGETS[:2], line := "Öffnen … 1²"])
    lexicon = opened(kind, **FILES).lexicon
    assert lexicon.tgt.decode(lexicon.tgt.encode(f"{line} ³")) == f"{line} 3"
    assert opened(lexicon, **FILES).lexicon == lexicon
    assert "CharsMap" not in capfd.readouterr().err
    write_tokenizer(lexicon, Path())
    assert reference_tokenizer(".")(text_target=line).input_ids[:-1] == lexicon.tgt.encode(line)


def test_trimming_keeps_the_subwords_of_more_text():
    write_lines("more", GERMAN[2:])
    whole = load_lexicon(str(tiny_folder("bart"))).tgt
    few, more = (opened("bart", **FILES, trim_vocab=True, trim_vocab_text=own) for own in ([], ["more"]))
    wanted = list(map(whole.tokens, GERMAN))
    assert list(map(few.lexicon.tgt.tokens, GERMAN)) != wanted
    assert list(map(more.lexicon.tgt.tokens, GERMAN)) == wanted
