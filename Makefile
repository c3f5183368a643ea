PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint gpu-check setup

demo: setup
	$(BIN)/feedhorn demo

test: setup
	$(BIN)/pytest -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: setup
	$(BIN)/python -m benchmarks.gpu_check

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
