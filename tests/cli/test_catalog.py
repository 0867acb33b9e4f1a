"""The catalog that answers -h and mistakes before torch is imported."""

import subprocess
import sys

import pytest

from onmtlite.api.arguments import CATALOG, COMMANDS, catalogued_schema
from onmtlite.cli.command import schema_of
from onmtlite.errors import UserError
from onmtlite.options.catalog import dump_catalog
from onmtlite.options.reference import markdown
from onmtlite.options.schema import Entry
from tests.helpers import ROOT


def test_the_catalog_is_current():
    assert CATALOG.read_text("utf-8") == dump_catalog({c: schema_of(c) for c in COMMANDS}), "make reference"


def outcome(option, words):
    try:
        return option.parse(Entry(option.name, words))
    except UserError as error:
        return str(error)


@pytest.mark.parametrize("command", COMMANDS)
def test_it_reads_words_as_the_declarations_do(command):
    declared, catalogued = schema_of(command), catalogued_schema(command)
    assert markdown(catalogued) == markdown(declared)
    for name, option in declared.items():
        for words in [(), ("1",), ("0.5",), ("x",), *((str(c).upper(),) for c in option.choices[:1])]:
            assert outcome(catalogued[name], words) == outcome(option, words), name


def test_help_and_mistakes_need_no_torch():
    calls = [
        "train -h",
        "translate -h",
        "train -dropout 2",
        "train -optim x",
        "train -beam_size 1",
        "translate",
    ]
    code = (
        "import sys; from onmtlite.cli.main import main; "
        f"print([main(call.split()) for call in {calls}], 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout
    assert printed.splitlines()[-1] == "[0, 0, 1, 1, 1, 1] False"
