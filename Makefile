PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/has-cli
	$(BIN)/boxsift demo

test: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Installs the extra that the target names, and again whenever the dependencies change.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	touch $@

# PyTorch goes in first. It pins the CUDA toolkit, and a pip that has already chosen a newer toolkit for the
# kernel compiler backtracks through old releases of PyTorch instead.
.venv/has-test: .venv/has-torch
.venv/has-torch: | $(BIN)/python
	$(BIN)/python -m pip install torch torchvision
	touch $@
