PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test kernels lint benchmarks wheel-test

demo: .venv/installed
	$(BIN)/python -m starsim_jax

test: kernels
	$(BIN)/python -m pytest -n auto --dist worksteal

# Otherwise each of pytest's workers would compile them, and each subprocess the Python source too.
kernels: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -c 'import starsim_jax; starsim_jax.compile()'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/installed-benchmarks
	$(BIN)/python benchmarks/run.py

# Builds the wheel and runs the demo from it, away from the source.
wheel-test: .venv/installed
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/python -m pip install --quiet --no-deps --target dist/site dist/*.whl
	cd dist/site && test -f starsim_jax/py.typed && ../../$(BIN)/python -m starsim_jax --output ../demo.png

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "starsim-jax needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	@echo "Installing JAX and the other dependencies into .venv, which takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
