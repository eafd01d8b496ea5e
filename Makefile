# Needs only Python 3.15 or later. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install clean

demo: install
	$(BIN)/cpsverify run scenarios/trains_ode_hazard.yaml

# Tests with real deadlines run by themselves, after the rest.
test: .venv/.developing
	$(BIN)/pytest -q -n auto --dist worksteal -m "not realtime"
	$(BIN)/pytest -q -m realtime

lint: .venv/.developing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

install: .venv/.installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	$(BIN)/python -m compileall -q cpsverify
	touch $@

.venv/.developing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	$(BIN)/python -m compileall -q cpsverify
	touch $@ .venv/.installed

clean:
	rm -rf .venv
