PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal
# Packages are installed uncompiled, so without a cache every command would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint

demo: .venv/runnable
	$(BIN)/cwcf train --dataset=cube --lambda=0.003,0.01,0.03 --steps=1500

test: lint
	$(PYTEST)

quick: .venv/installed
	$(PYTEST) -m 'not slow'

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/runnable: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@ .venv/runnable
