PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE  # only what is imported gets compiled, and just once

.PHONY: demo test install reference

demo: .venv/core
	$(BIN)/python examples/demo.py

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

install: .venv/extras

reference: .venv/core
	$(BIN)/python -m sbridge.cli.reference > docs/reference.md

.venv/core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

# The peer goes in without its dependencies, since it needs none of them. The older NumPy is only
# read by mypy, which takes over ten minutes to match the overloads in the types of 2.6.
.venv/extras: .venv/core
	$(PIP) --editable '.[anndata,images,dev]'
	$(PIP) --no-deps torchcfm
	$(PIP) --no-deps --upgrade --target .venv/types 'numpy<2.6'
	touch $@
