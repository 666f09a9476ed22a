PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test validate kernels lint docs benchmarks wheel wheel-test install-test

demo: .venv/installed
	$(BIN)/python -m starsim_jax

test: kernels
	$(BIN)/python -m pytest -n auto --dist worksteal -m 'not slow'

# The statistical grids, published data, the manual and the notebooks.
validate: kernels
	$(BIN)/python -m pytest -n auto --dist worksteal -m slow

# Otherwise each of pytest's workers would compile them, and each subprocess the Python source too.
kernels: .venv/installed-dev
	$(BIN)/python -m compileall -q src
	$(BIN)/python -c 'import starsim_jax; starsim_jax.compile()'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# A broken link, or an argument that its docstring leaves out, fails the build.
docs: .venv/installed-docs
	$(BIN)/python docs/site/build.py
	@echo "To read and search it at http://localhost:8000: $(BIN)/python -m http.server --bind localhost -d build/site"

# Python 3.11 gets jax 0.10, and Python 3.12 gets jax 0.12. A missed target under one does not stop the other.
PYTHONS ?= python3.11 python3.12
benchmarks:
	status=0; for python in $(PYTHONS); do \
		folder=.venv-benchmarks/$$($$python -c 'import sys; print(sys.implementation.cache_tag)') && \
		$$python -m venv $$folder && $$folder/bin/python -m pip install --quiet --editable '.[benchmarks]' && \
		$$folder/bin/python benchmarks/run.py $(WORKLOADS) || status=1; \
	done; exit $$status

wheel: .venv/installed
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

# Unpacks the wheel into dist/site, beside the dependencies in .venv, and checks that copy.
wheel-test: wheel
	$(BIN)/python -m pip install --quiet --no-deps --target dist/site dist/*.whl
	PYTHONPATH="$(CURDIR)/dist/site" $(BIN)/python tests/installed.py

# Installs the wheel, and then the last commit by its git URL, each into an empty environment of $(PYTHON).
install-test: wheel
	set -e; for source in "$(CURDIR)"/dist/*.whl "git+file://$(CURDIR)"; do \
		folder=$$(mktemp -d); $(PYTHON) -m venv "$$folder"; \
		"$$folder/bin/python" -m pip install --quiet "$$source"; \
		"$$folder/bin/python" tests/installed.py; rm -rf "$$folder"; \
	done

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "starsim-jax needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv
	@echo "Installing JAX and the other dependencies into .venv, which takes a minute or two."
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
