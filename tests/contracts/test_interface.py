"""What programs are written against stays."""

from importlib import import_module

from onmtlite.moved import MODULES
from tests.contracts.interface import SNAPSHOT, interface
from tests.helpers import read_lines


def test_the_interface_is_the_snapshots():
    now, promised = set(interface()), set(read_lines(SNAPSHOT))
    assert not promised - now, "programs may rely on these"
    assert not now - promised, "to promise these too, run python -m tests.contracts.interface"


def test_a_moved_module_is_found_at_its_old_path():
    for old, new in MODULES.items():
        assert import_module(f"onmtlite.{old}") is import_module(f"onmtlite.{new}")
