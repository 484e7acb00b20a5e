PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-lowest lint

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --editable ".[dev]" $(PIP_OPTIONS)
	touch $@

data/phantoms: | install
	$(BIN)/ecam phantoms $@

demo: install data/phantoms
	$(BIN)/python -m ecam.train +experiment=demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-lowest:
	$(MAKE) test VENV=.venv-lowest PIP_OPTIONS="--constraint constraints-lowest.txt"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
