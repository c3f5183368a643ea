PYTHON ?= python3
BIN := .venv/bin
PIPELINES ?= 5000
# Each dependency, held to the release series of its floor: numba>=0.61 becomes numba==0.61.*
FLOORS = $(shell $(PYTHON) -c 'import re, tomllib; \
	needs = tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]; \
	print(*(repr(re.sub(r">=([\d.]+)", r"==\1.*", need)) for need in needs))')
PIXEL_TESTS := $(foreach name,pixels effects distributions bounds stored_code,tests/engine/test_$(name).py)

.PHONY: demo test lint docs pixels pixels-oldest pixels-newest guard-pages gpu-check setup

demo: setup
	$(BIN)/feedhorn demo

test: setup
	$(BIN)/pytest -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/mkdocs build --strict

gpu-check: setup
	$(BIN)/python -m benchmarks.gpu_check

# The pixel tests, in two new environments. Old libraries warn of one another, which fails no test here.
pixels: pixels-oldest pixels-newest

pixels-oldest: VERSIONS = $(FLOORS)
pixels-oldest pixels-newest:
	$(PYTHON) -m venv --clear .venv/$@
	.venv/$@/bin/pip install --quiet --no-compile --editable . hypothesis pytest scipy $(VERSIONS)
	.venv/$@/bin/pip list | grep -iE "^(numba|numpy|pillow|torch|torchvision) "
	.venv/$@/bin/pytest -q -W default::DeprecationWarning $(PIXEL_TESTS)

guard-pages: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m tests.engine.random_pipelines $(PIPELINES)

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
