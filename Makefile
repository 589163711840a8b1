PYTHON ?= python3
EXTRAS ?= test,lint
VENV ?= .venv
TESTS ?= tests notebooks
# A notebook's cells must stay on one worker. Without notebooks, `worksteal` shares out one long file too.
DIST ?= loadscope
BIN := $(VENV)/bin

comma := ,
INSTALLED := $(VENV)/installed-$(subst $(comma),-,$(EXTRAS))
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: lab test lint notebooks docs extension bench fuzz

lab: $(INSTALLED)  ## Open JupyterLab on the tour
	$(BIN)/jupyter lab --allow-root --ServerApp.root_dir=notebooks --LabApp.default_url=/lab/tree/01_tour.ipynb $(LAB_FLAGS)

test: $(INSTALLED)  ## Run every test, notebooks included
	$(BIN)/pytest --nbval -rfEs --numprocesses auto --maxprocesses 4 --dist $(DIST) $(TESTS)

lint: $(INSTALLED)  ## Check style, types and layering
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: $(INSTALLED)  ## Refresh the notebooks' outputs
	$(BIN)/python scripts/refresh_notebooks.py

docs: $(INSTALLED)  ## Regenerate the API reference, the pass reference and the op table
	$(BIN)/python scripts/generate_api_reference.py
	$(BIN)/python scripts/generate_pass_reference.py
	$(BIN)/python scripts/generate_op_table.py

extension: $(INSTALLED)  ## Rebuild the JupyterLab extension; only this needs node
	$(BIN)/python scripts/build_extension.py
	rm $(INSTALLED)

bench:  ## Measure speed beside TensorFlow and JAX
	$(MAKE) $(VENV)/installed-test-tensorflow EXTRAS=test,tensorflow
	$(BIN)/python -m tests.benchmarks

fuzz: $(INSTALLED)  ## Fuzz the parser for much longer than `make test` does
	FUZZ_ROUNDS=200000 $(BIN)/pytest --numprocesses auto tests/ir/test_fuzzing.py

$(INSTALLED): pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$(EXTRAS)]'
	touch $@
