# Each target sets up .venv when it needs to. To use an environment that exists: make VENV=path INSTALL= ...
PYTHON ?= python3
VENV ?= .venv
INSTALL ?= yes
BIN := $(VENV)/bin
with = $(if $(INSTALL),$(VENV)/.has-$(1))

SPECS := $(sort $(basename $(notdir $(wildcard experiments/*.yaml))))
RESULTS := $(if $(QUICK),results/quick,results)

.PHONY: demo test lint wheel bench reproduce-figures

demo: $(call with,core)
	$(BIN)/mlmtl run experiments/synthetic.yaml

test: $(call with,dev)
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: $(call with,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: $(call with,dev)
	$(BIN)/python -m build --wheel

# PARTS picks some of the benchmarks, as in: make bench PARTS="solvers tables"
bench: $(call with,bench)
	$(BIN)/python -m benchmarks $(PARTS)

reproduce-figures: $(call with,core)
	@set -e; for spec in $(SPECS); do \
	  $(BIN)/mlmtl run $$spec --skip-missing --out $(RESULTS)/$$spec $(if $(QUICK),--quick); \
	done
	$(BIN)/mlmtl report $(RESULTS) --replace

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.has-core
