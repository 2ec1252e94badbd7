PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
CAN_TRAIN := .venv/.can-train

.PHONY: setup unity-client train test test-learning test-full lint docs results

setup: $(READY)

$(READY): requirements.txt requirements-train.txt | $(BIN)/pip
	$(BIN)/python -m pip install -r requirements.txt
	touch $@ $(CAN_TRAIN)

$(CAN_TRAIN): requirements-train.txt | $(BIN)/pip
	$(BIN)/python -m pip install -r requirements-train.txt
	touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "PlainRL needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

# Unity's client takes only Python 3.10.1 to 3.10.12.
unity-client:
	test -d .venv-unity || micromamba create -q -y -p ./.venv-unity -c conda-forge python=3.10.12 pip
	.venv-unity/bin/python -m pip install -q mlagents-envs==1.1.0

# make train FLAGS="--total-timesteps 1e6". It installs none of the extras, which `make setup` does.
train: $(CAN_TRAIN)
	$(BIN)/python algos/ppo_discrete.py $(FLAGS)

test: $(READY)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 -m "not slow"

test-learning: $(READY)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m "learning and slow"
	$(BIN)/python -m benchmarks regress vpg ppo_discrete ppo_continuous dqn td3 sac_continuous

test-full: $(READY)
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal -m slow
	$(BIN)/python -m benchmarks regress

lint: $(READY)
	$(BIN)/python -m benchmarks.same_text
	$(BIN)/ruff check
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/python -m benchmarks.dev.site
	$(BIN)/zensical build --strict --clean

results: $(READY)
	$(BIN)/python -m benchmarks.publish
