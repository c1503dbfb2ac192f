PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-lowest seal lint gpu slurm kuberay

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

# Faults on a real Ray, the longest checks of every method, and the tests that use strace, LaTeX, Chromium or SEQML_DATA.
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
# A CUDA error spoils its process, so the default and the fast paths are tested apart. Every part runs.
GPU_PYTHON ?= $(BIN)/python
GPU_PYTEST = $(GPU_PYTHON) -m pytest -m gpu -rfEs $(shell $(GPU_PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses 8)
gpu: $(if $(filter $(BIN)/python,$(GPU_PYTHON)),install)
	$(GPU_PYTHON) -c 'import sys, seqml.devices; sys.tracebacklimit = 0; seqml.devices.check_gpu()'
	status=0; \
	$(GPU_PYTHON) -m tune doctor || status=1; \
	$(GPU_PYTEST) -k 'not fast-cuda' tests/seqml/fast/test_gpu.py || status=1; \
	$(GPU_PYTEST) -k 'not default-cuda' tests/seqml/fast || status=1; \
	$(GPU_PYTHON) -m benchmarks.trials all --device cuda --without compiled --rounds 3 || status=1; \
	exit $$status

# The shipped job files, in a private network. They need root, iproute2 and strace, and slurm needs slurm-wlm.
# To check the RayJob against its schema too: make kuberay KUBERAY=/a/checkout/of/kuberay
slurm kuberay: install
	$(BIN)/python -m tests.clusters.network $(BIN)/python -m pytest -v tests/clusters/check_$@.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
