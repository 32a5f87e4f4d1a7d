PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint requirements.lock
TORCH := $(shell sed -n 's/^torch==\([0-9.]*\).*/\1/p' requirements.lock)

# The tests start hundreds of programs, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint bench install lock bundles

demo: install
	$(BIN)/nightfleet demo

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Mosquitto. For example: make bench BENCH="round camera --photos trashnet --repeats 1"
bench: install
	PYTHONPATH=benchmarks $(BIN)/python -m side_by_side $(BENCH)

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "nightfleet needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	deploy/cpu-torch.sh $(BIN)/python --no-compile
	$(PIP) --editable '.[dev]'
	touch $@

bundles: install
	deploy/bundle.sh $(BIN)/python x86_64 3.11
	deploy/bundle.sh $(BIN)/python aarch64 3.11

# Needs uv. CUDA's packages are left out: they follow from whichever torch is installed.
lock:
	echo 'torch==$(TORCH)' \
	| uv pip compile --quiet pyproject.toml --extra dev --constraint - \
		--universal --python-version 3.11 --no-header --no-annotate \
	| grep -Ev '^(cuda-|nvidia-|triton=|pip=)' > requirements.lock.new
	mv requirements.lock.new requirements.lock
