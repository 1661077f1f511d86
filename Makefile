PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv/lowest

.PHONY: setup demo test test-lowest lint docs

setup: .venv/installed

# Few of the installed files are ever imported, so each is compiled at its first use, and kept.
unexport PYTHONDONTWRITEBYTECODE

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[dev]'
	touch $@

demo: setup
	$(BIN)/wm run -c demo

# One more worker than a small machine has cores, since tests often wait for the disk.
test: setup
	$(BIN)/pytest -n 3 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python docs/reference.py > docs/config-reference.md

# The tests, in an environment of their own with every lower bound of pyproject.toml.
test-lowest:
	$(PYTHON) -m venv $(LOWEST)
	grep -oE '[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/python -m pip install --quiet -c $(LOWEST)/bounds.txt -e '.[dev]'
	$(LOWEST)/bin/pytest -n 3 --dist worksteal
