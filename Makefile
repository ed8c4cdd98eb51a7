# Every target sets up what it needs in .venv. `make test PYTHON=/path/to/python` chooses the
# interpreter that builds it, and ARGS goes to pytest, the notebook runner or the benchmark.

PYTHON ?= python3 python3.14 python3.13 python3.12 python
WORKERS ?= $(shell $(BIN)/python -c 'import os; print(min(max(os.cpu_count() or 2, 2), 8))')
BIN := .venv/bin

is_recent = $(1) -c 'import sys; sys.exit(sys.version_info < (3, 12))' >/dev/null 2>&1
recent_python = $(shell for p in $(PYTHON); do $(call is_recent,$$p) && echo $$p && break; done)
too_old = jaxprml needs Python 3.12 or newer: install it, or name it with PYTHON=/path/to/python

.PHONY: demo test test-install lint docs notebooks bench bench-gpu stress
.PRECIOUS: .venv/installed-%

demo: .venv/installed-demo
	@$(BIN)/python examples/demo.py

# A file's tests stay on one worker, since they share compiled programs. Compiling is most of
# their time, so the programs are kept for the next run, and LLVM's optimiser is off. The notebooks
# and test-install run with it on.
test: .venv/installed-test
	JAX_COMPILATION_CACHE_DIR=$(CURDIR)/build/compiled JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0 \
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/python -m pytest -n $(WORKERS) --dist loadfile $(ARGS)

test-install: .venv/installed-build
	$(BIN)/python scripts/check_install.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any warning fails the build, and every page is read afresh so that none is missed.
docs: .venv/installed-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/manual
	@echo "The manual is at build/manual/docs/index.html"

notebooks: .venv/installed-notebooks
	$(BIN)/python notebooks/run.py $(ARGS)

bench: .venv/installed-demo
	@$(BIN)/python -m bench $(ARGS)

bench-gpu: .venv/installed-test
	@$(BIN)/python -m bench.gpu $(ARGS)

stress: .venv/installed-test
	@$(BIN)/python -m stress $(ARGS)

# The stem names an extra of pyproject.toml.
.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	$(or $(recent_python),$(error $(too_old))) -m venv .venv
