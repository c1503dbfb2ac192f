PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-lowest seal lint gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/seqml sweep quickstart

# The tests start many Python processes, and each would compile our code anew without cached bytecode.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --dist loadfile --no-loadscope-reorder
test: install
	$(PYTEST) --numprocesses 2 -m 'not slow'

# Faults on a real Ray, and the tests that use strace, LaTeX, Chromium or the images in SEQML_DATA.
# They often wait for Ray, so a third process keeps two cores busy.
test-slow: install
	$(PYTEST) --numprocesses 3 -m slow

# The tests that start no Ray, with each dependency at its lower bound. It needs uv, and several GB for torch.
test-lowest:
	uv venv --clear --python 3.11 .venv-lowest
	uv pip install --python .venv-lowest --resolution lowest-direct --editable '.[hdf5,pretrained,service,test]'
	.venv-lowest/bin/pytest --numprocesses 2 -m 'not slow and not ray'

# After a change to seqml/: checks the golden figures, records those of raised revisions, and seals the code.
seal: install
	$(BIN)/python -m tests.golden.record

# Needs no Ray. To use the environment of the python3 on your path: make gpu GPU_PYTHON=python3
GPU_PYTHON ?= $(BIN)/python
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),install)
	$(GPU_PYTHON) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no GPU")'
	$(GPU_PYTHON) -m pytest -m gpu tests/seqml/fast
	SEQML_FAST_GPU=1 $(GPU_PYTHON) -m benchmarks.trials --device cuda --precision fp32 tf32

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
