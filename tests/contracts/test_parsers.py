"""Properties of the core's parsers: what is written reads back, and bad input raises only our error."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from onmtlite.checkpoint.format import Checkpoint
from onmtlite.checkpoint.summary import summarise
from onmtlite.data.aligned import TextOptions, read_aligned
from onmtlite.data.corpora.chunks import parse_links
from onmtlite.data.features import SEPARATOR, attach_features, checked_fields
from onmtlite.data.tokenizer import Tokenizer
from onmtlite.data.word_lists import read_word_list
from onmtlite.data.word_vectors import read_word_vectors, write_word_vectors
from onmtlite.errors import UserError
from onmtlite.inference.sentences import read_phrase_table
from onmtlite.io import container
from onmtlite.io.files import read_lines
from onmtlite.options import Config
from onmtlite.options.config_file import read_config, write_config
from onmtlite.serving.model_config import read_model_config
from onmtlite.vocab import Vocab
from tests.helpers import ROOT, write_lines

in_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
LETTERS = st.characters(codec="utf-8", exclude_characters=f"\0\ufeff{SEPARATOR}")
WORDS = st.text(LETTERS.filter(lambda letter: not letter.isspace()), min_size=1, max_size=4)
LINES = st.lists(WORDS, max_size=4).map(" ".join)
SYNTAX = [
    "a",
    "1",
    "-",
    " ",
    "\t",
    "\n",
    "\r",
    "|||",
    SEPARATOR,
    '"',
    ",",
    ": ",
    "{",
    "}",
    "[",
    "]",
    "&a",
    "*a",
    "²",
]
NEAR_MISSES = st.lists(st.sampled_from([*SYNTAX, "1e999", "nan", "data", "<<", "!!x"]), max_size=12).map(
    "".join
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.just(0.5) | st.text(LETTERS, max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
STORED = ROOT / "tests/fixtures/format_1/transformer.pt"


@given(st.lists(st.tuples(WORDS, WORDS, WORDS), min_size=1, max_size=4))
def test_features_read_back(rows):
    words, *features = (" ".join(column) for column in zip(*rows, strict=True))
    tokens = Tokenizer(features=2).encode(attach_features(words, features))
    assert [tuple(checked_fields(token, 2)) for token in tokens] == rows
    assert Tokenizer(features=2).decode(tokens) == words


@given(st.sets(st.tuples(st.integers(0, 8), st.integers(0, 8))))
def test_links_read_back(links):
    assert parse_links(" ".join(f"{i}-{j}" for i, j in links), 9, 9) == sorted(links)


@given(NEAR_MISSES)
def test_bad_features_and_links_raise_only_our_error(line):
    with suppress(UserError):
        assert all(token.count(SEPARATOR) == 1 for token in Tokenizer(features=1).encode(line))
    with suppress(UserError):
        assert all(max(link) < 2 for link in parse_links(line, 2, 2))


@in_a_folder
@given(st.lists(WORDS, min_size=1))
def test_vocabularies_and_vectors_read_back(words):
    counts = Counter(words)
    write_lines("file", (f"{word}\t{times}" for word, times in counts.items()))
    assert read_word_list("file", 1) == list(counts)
    vocab = Vocab(counts)
    table = np.arange(2 * len(vocab), dtype=np.float32).reshape(-1, 2) / 3
    write_word_vectors("file", vocab, table)
    assert np.array_equal(read_word_vectors("file", [vocab]).table(vocab, "src"), table)


@in_a_folder
@given(
    st.lists(st.tuples(LINES, LINES)),
    st.sampled_from(["utf-8", "utf-16", "gb18030"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_tab_separated_pairs_read_back(pairs, encoding, end):
    Path("file").write_bytes("".join(f"{src}\t{tgt}{end}" for src, tgt in pairs).encode(encoding))
    assert list(read_aligned(*TextOptions(encoding=encoding, tsv_quoted=False).pair("file", None))) == pairs


@in_a_folder
@given(st.dictionaries(st.sampled_from(["a", "b_c"]), st.text(LETTERS) | st.lists(WORDS)))
def test_configs_read_back(values):
    write_config("file", Config(values))
    read = {entry.name: list(entry.words) for entry in read_config("file", "train", ())[0]}
    assert read == {name: value if isinstance(value, list) else [value] for name, value in values.items()}
    assert yaml.safe_load(Path("file").read_bytes()) == (values or None)


READERS = {
    "lines": lambda: list(read_lines("file", "utf-16")),
    "pairs": lambda: list(read_aligned(*TextOptions(tsv_quoted=True).pair("file", None))),
    "vocabulary": lambda: read_word_list("file", 1),
    "vectors": lambda: read_word_vectors("file", [Vocab("a1")]).table(Vocab("a1"), "src"),
    "phrases": lambda: read_phrase_table("file", None),
    "config": lambda: read_config("file", "train", ["train"]),
    "models": lambda: read_model_config("file", {}),
    "checkpoint": lambda: Checkpoint.open("file"),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@settings(in_a_folder, max_examples=150)
@given(NEAR_MISSES.map(str.encode) | st.binary(max_size=12))
def test_a_bad_file_raises_only_our_error_which_names_it(read, content):
    Path("file").write_bytes(content)
    try:
        read()
    except UserError as error:
        assert str(error).startswith("file")


@in_a_folder
@given(st.dictionaries(WORDS, JSON, max_size=3), st.lists(st.integers(-9, 9), max_size=3))
def test_headers_and_arrays_read_back(header, numbers):
    container.write("file", header, {"a.b": np.array(numbers, np.int32)})
    assert container.read_header("file") == header
    assert container.read_arrays("file", "a.")["b"].tolist() == numbers


def places(node, path=()):
    yield path
    for key, inner in node.items() if isinstance(node, dict) else ():
        yield from places(inner, (*path, key))


@settings(in_a_folder, max_examples=250)
@given(st.sampled_from(list(places(container.read_header(STORED)))[1:]), JSON)
def test_a_changed_header_works_or_raises_only_our_error(place, value):
    header = node = container.read_header(STORED)
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    container.write("file", header, container.read_arrays(STORED, ""))
    with suppress(UserError):
        checkpoint = Checkpoint.open("file")
        assert summarise(checkpoint)["parameters"]["total"] > 0
        checkpoint.lexicon.src.tokenizer.encode("a b")
        checkpoint.restore_model()
