PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# With it, every process would compile torch and TensorFlow anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench

demo: $(VENV)/.build
	$(BIN)/asd-convert demo

test: $(VENV)/.convert,dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not long"

test-all: $(VENV)/.convert,dev
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(VENV)/.convert,dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# A step that fails, or lacks its data, is left out of the page.
bench: $(VENV)/.convert,dev
	-$(BIN)/python -m benchmarks.prepare
	mkdir -p .benchmarks
	$(BIN)/pytest benchmarks --benchmark-json .benchmarks/run.json
	$(BIN)/python -m benchmarks.report .benchmarks/run.json

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

# The stamp's name lists the extras.
.PRECIOUS: $(VENV)/.%
$(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --python $(BIN)/python --editable ".[$*]"
	touch $@
