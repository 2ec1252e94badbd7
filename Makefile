PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup train test test-full lint docs results

setup: $(READY)

$(READY): requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "PlainRL needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt
	touch $@

# make train FLAGS="--total-timesteps 1e6"
train: $(READY)
	$(BIN)/python algos/ppo_discrete.py $(FLAGS)

test: $(READY)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 -m "not slow"

test-full: $(READY)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow
	$(BIN)/python -m benchmarks regress

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/mkdocs build

results: $(READY)
	$(BIN)/python -m benchmarks.publish
