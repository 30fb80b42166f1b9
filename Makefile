PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install

.PHONY: run demo test lint e2e stress bench

run: .venv/.run
	$(BIN)/foldline serve

demo: .venv/.run
	$(BIN)/foldline replay

test: .venv/.test
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

e2e: .venv/.test
	$(BIN)/python -m e2e

stress: .venv/.test
	$(BIN)/python -m stress

bench: .venv/.test
	$(BIN)/python -m bench $(ARGUMENTS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -q -c constraints.txt -e .
	touch $@

.venv/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -q -c constraints.txt -e '.[test,lint]'
	touch $@ .venv/.run
