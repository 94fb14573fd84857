PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo test lint

demo: .venv/.base
	$(BIN)/gapwatch demo

test: .venv/.dev
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each step leaves a stamp when it succeeds, so an interrupted one is run again.
.venv/.created:
	@$(PYTHON) -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null || \
		{ echo "gapwatch needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12" >&2; exit 2; }
	$(PYTHON) -m venv .venv
	@touch $@

.venv/.base: pyproject.toml | .venv/.created
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml | .venv/.created
	$(INSTALL) --editable '.[dev]'
	@touch $@ .venv/.base
