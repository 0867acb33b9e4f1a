PYTHON ?= python3
BIN := .venv/bin
# The tests start many processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-pretrained lint check-install reference

demo: .venv/demo.installed
	$(BIN)/onmtlite demo

test: .venv/dev.installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-pretrained: .venv/dev.installed
	$(BIN)/python -m pytest tests/pretrained

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check-install: .venv/dev.installed
	$(BIN)/python tools/check_install.py

reference: .venv/dev.installed
	$(BIN)/python tools/option_reference.py > docs/options.md
	$(BIN)/python tools/option_reference.py --catalog > onmtlite/api/catalog.json
	$(BIN)/python tools/flag_status.py > docs/opennmt-flags.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
