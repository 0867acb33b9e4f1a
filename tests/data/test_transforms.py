import math
import pickle
from collections import Counter
from random import Random

import pytest
import sentencepiece

from onmtlite.data.lexicon import Side
from onmtlite.data.subword import SubwordLearningOptions, learn_subword_model
from onmtlite.data.subword_sampling import SubwordSampler
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.transforms.base import Dropped, Noise
from onmtlite.data.transforms.chain import build_steps
from onmtlite.data.transforms.sentencepiece import SentencePiece
from onmtlite.data.word_lists import read_word_list
from onmtlite.errors import UserError
from onmtlite.options import Config
from onmtlite.vocab import Vocab
from tests.helpers import made_up_sentences, write_lines

CODES = ["#version: 0.2", "l o", "lo w</w>", "lo w", "e r</w>"]
JOINERS = "{'mode': 'aggressive', 'joiner_annotate': True, 'case_markup': True}"


def tokenizer(names, side="src", features=0, **options):
    steps = build_steps(names.split(), Config(options), {})[side]
    return Tokenizer(features=features).with_steps(steps)


def noise(seed=0):
    return Noise(Random(seed), ["x", "y"])


@pytest.fixture
def models(tmp_path):
    write_lines("codes", CODES)
    model = learn_subword_model(
        made_up_sentences(300), "unigram", SubwordLearningOptions(subword_vocab_size=60)
    )
    (tmp_path / "pieces").write_bytes(model)


@pytest.mark.parametrize(
    ("names", "options", "line", "tokens"),
    [
        ("bpe", {"src_subword_model": "codes"}, "low lower", "low low@@ er"),
        ("prefix suffix", {"src_prefix": "<2de> !", "src_suffix": "#"}, "a b", "<2de> ! a b #"),
        ("prefix bpe", {"src_prefix": "lower", "src_subword_model": "codes"}, "low", "low@@ er low"),
        ("bpe prefix", {"src_prefix": "lower", "src_subword_model": "codes"}, "low", "lower low"),
        ("onmt_tokenize", {}, "a,  b", "a, b"),
        (
            "onmt_tokenize",
            {"src_onmttok_kwargs": JOINERS, "src_subword_type": "bpe", "src_subword_model": "codes"},
            "Lower, low",
            "｟mrk_case_modifier_C｠ low￭ er ￭, low",
        ),
    ],
)
def test_transforms_apply_in_order_and_are_undone_also_after_storing(models, names, options, line, tokens):
    built = tokenizer(names, **options)
    assert built.encode(line) == tokens.split()
    stored = Side.from_header(Side(built, Vocab([])).to_header()).tokenizer
    for copy in (stored, pickle.loads(pickle.dumps(built))):
        assert copy == built
        assert copy.encode(line) == tokens.split()
        assert copy.decode(tokens.split()) == " ".join(line.split())
    assert built.encode("  ") == []


def test_sentencepiece_splits_as_its_library_does(models):
    library = sentencepiece.SentencePieceProcessor(model_file="pieces")
    built = tokenizer("sentencepiece", src_subword_model="pieces", src_subword_nbest=-1)
    for line in made_up_sentences(20, seed=1):
        assert built.encode(line) == library.encode(line, out_type=str)
    assert built.for_translation() == Tokenizer(steps=(SentencePiece(library.serialized_model_proto()),))


@pytest.mark.parametrize(
    ("name", "model", "line"), [("sentencepiece", "pieces", None), ("bpe", "codes", "low lower")]
)
def test_sampling_changes_the_pieces_and_not_the_text(models, name, model, line):
    line = line or made_up_sentences(1)[0]
    built = tokenizer(name, src_subword_model=model, src_subword_nbest=-1, src_subword_alpha=0.3)
    built.steps[0].seed(1)
    splits = {tuple(built.encode(line, noise(seed))) for seed in range(20)}
    assert len(splits) > 2
    assert {built.decode(split) for split in splits} == {line}


@pytest.mark.parametrize(
    ("name", "model", "line"), [("sentencepiece", "pieces", None), ("bpe", "codes", "lower low")]
)
def test_a_piece_below_the_threshold_is_split_further(models, name, model, line):
    line = line or made_up_sentences(1)[0]
    pieces = tokenizer(name, src_subword_model=model).encode(line)
    rare = max(pieces, key=len)
    write_lines("counts", [f"{piece}\t{1 if piece == rare else 9}" for piece in pieces])
    built = tokenizer(name, src_subword_model=model, src_subword_vocab="counts", src_vocab_threshold=5)
    assert rare not in built.encode(line)
    assert built.decode(built.encode(line)) == line


@pytest.mark.parametrize(("algorithm", "nbest"), [("unigram", -1), ("unigram", 3), ("bpe", -1)])
def test_samples_have_the_distribution_of_the_librarys_own(algorithm, nbest):
    model = learn_subword_model(
        made_up_sentences(300), algorithm, SubwordLearningOptions(subword_vocab_size=60)
    )
    library, text, draws = sentencepiece.SentencePieceProcessor(model_proto=model), "kaster lo", 6000
    sampler, random = SubwordSampler(library, nbest, 0.2), Random(0)
    ours = Counter(tuple(sampler.sample(text, random)) for _ in range(draws))
    sampled = library.encode([text] * draws, out_type=str, enable_sampling=True, nbest_size=nbest, alpha=0.2)
    theirs = Counter(map(tuple, sampled))
    assert len(theirs) >= 3
    assert max(abs(ours[split] - theirs[split]) for split in ours | theirs) < 0.05 * draws
    assert "".join(sampler.sample("kaßlo ß", random)) == "▁kaßlo▁ß"


def test_pieces_get_their_words_features_and_tags_get_unknown_ones(models):
    built = tokenizer("bpe inferfeats prefix", features=1, src_subword_model="codes", src_prefix="T")
    assert built.encode("lower￨A low￨B") == ["T￨<unk>", "low@@￨A", "er￨A", "low￨B"]
    assert Tokenizer(features=2, feature_defaults="0￨1").encode("a b￨x￨y") == ["a￨0￨1", "b￨x￨y"]


@pytest.mark.parametrize(("side", "longest"), [("src", 5), ("tgt", 3)])
def test_the_length_filter_counts_the_targets_ends(side, longest):
    built = tokenizer("filtertoolong", side, src_seq_length=5, tgt_seq_length=5)
    assert len(built.encode("a " * longest)) == longest
    with pytest.raises(Dropped, match=f"{side}_seq_length 5"):
        built.encode("a " * (longest + 1))


@pytest.mark.parametrize(
    ("name", "new"), [("switchout", {"x", "y"}), ("tokendrop", set()), ("tokenmask", {"<mask>"})]
)
def test_noise_changes_k_tokens_with_the_stated_probability(name, new):
    built, source = tokenizer(name, **{f"{name}_temperature": 0.5}), noise()
    results = [built.encode("a b c d", source) for _ in range(3000)]
    changed = Counter(4 - len({*"abcd"} & {*tokens}) for tokens in results)
    weights = [math.exp(-0.5 * k) for k in range(4)]
    assert [changed[k] / 3000 for k in range(5)] == pytest.approx(
        [w / sum(weights) for w in weights] + [0], abs=0.025
    )
    assert {token for tokens in results for token in tokens} - {*"abcd"} == new
    assert built.encode("a b c d") == [*"abcd"]
    assert built.for_translation() == Tokenizer()


@pytest.mark.parametrize(
    ("names", "options", "problem"),
    [
        ("bpe", {}, "needs its model"),
        ("bpe", {"src_subword_model": "bad"}, "bad:2: expected BPE codes"),
        ("sentencepiece", {"src_subword_model": "codes"}, "not a SentencePiece model"),
        ("prefix", {"src_prefix": "</s>"}, "reserved"),
        ("onmt_tokenize", {"src_onmttok_kwargs": "{'mode': 'wild'}"}, "pyonmttok refuses"),
        ("onmt_tokenize", {"src_onmttok_kwargs": "{'joiner_anotate': True}"}, "pyonmttok refuses"),
        ("onmt_tokenize", {"src_onmttok_kwargs": "{'sp_model_path': 'pieces'}"}, "cannot take sp_model_path"),
        ("onmt_tokenize", {"src_onmttok_kwargs": "{mode: !!python/name:os.getcwd ''}"}, "YAML tag"),
        ("bart", {}, "not supported"),
    ],
)
def test_wrong_options_are_refused(names, options, problem):
    write_lines("codes", CODES)
    write_lines("bad", ["l o", "a b c"])
    with pytest.raises(UserError, match=problem):
        tokenizer(names, **options)


def test_vocabulary_files_keep_odd_spaces_and_pass_over_blank_lines():
    write_lines("vocab", ["\ufeffa\t9\r", "", "\u00a0\t7", "b\u3000c\t3", "d 2", "12\t1"])
    assert read_word_list("vocab") == ["a", "\u00a0", "b\u3000c", "d", "12"]
    assert read_word_list("vocab", floor=3) == ["a", "\u00a0", "b\u3000c"]


def test_a_tab_ends_a_token_that_holds_spaces():
    write_lines("vocab", ["New York\t5", "New Delhi\t4", " \t2", "\ufeff\t2", "a \t1"])
    assert read_word_list("vocab", floor=1) == ["New York", "New Delhi", "a"]


def test_sentencepieces_own_list_reads_but_has_no_counts():
    write_lines("m.vocab", ["<unk>\t0", "<s>\t0", "</s>\t0", "▁a\t-2.5"])
    assert Vocab(read_word_list("m.vocab")).words == ["▁a"]
    with pytest.raises(UserError, match=r"m\.vocab:\d: .*scores, not counts"):
        read_word_list("m.vocab", floor=2)
