# `make run` serves the example rules; `make test` and `make bench` set up all but the compilers.
# ARGS goes to the last command, as in `make test ARGS="-k outage"` or `make bench ARGS=--help`.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt --editable

.PHONY: run test lint bench cluster faults

run: .venv/.serve
	$(BIN)/token-server serve --rules examples/rules.json $(ARGS)

test: lint
	scripts/install-programs test
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	scripts/install-programs bench
	$(BIN)/python -m bench $(ARGS)

cluster: .venv/.serve
	scripts/install-programs cluster
	$(BIN)/python scripts/cluster.py $(ARGS)

faults: .venv/.dev
	scripts/install-programs test
	FAULTS=long $(BIN)/pytest tests/faults --capture=no --timeout 1800 $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

# Each of these files marks a finished install, which is repeated when the dependencies change.
.venv/.serve: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.serve

.venv/.bench: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev,bench]'
	@touch $@ .venv/.dev .venv/.serve
