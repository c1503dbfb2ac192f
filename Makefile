PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/seqml sweep quickstart

PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

# Needs no Ray. To use the environment of the python3 on your path: make gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),install)
	$(GPU_PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no GPU")'
	$(GPU_PYTHON) -m pytest -m gpu tests/fast
	SEQML_FAST_GPU=1 $(GPU_PYTHON) -m benchmarks.trials --device cuda --precision fp32 tf32

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
