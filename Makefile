PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install demo test lint types format bench

install: .venv/installed

%/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear $*

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	@# Box2D has no wheel for this Python, and its source does not declare that it needs SWIG.
	$(BIN)/pip install --quiet --constraint constraints.txt setuptools swig
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pip install --quiet --constraint constraints.txt --no-build-isolation box2d-py
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[cluster,distill,export,tune,dev]'
	@# Only RL Zoo's YAML files are read, so none of its dependencies is needed.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps rl-zoo3
	touch $@

demo: install
	$(BIN)/kbrl sweep --env cartpole --algo dqn --rules none,cartpole.bc --seeds 0-9 --eval-freq 250 --stop-at-goal

test: install
	$(BIN)/pytest --numprocesses 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache

types: install
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/zoo-installed .venv-rejax/installed
	$(BIN)/python benchmarks/bench.py $(CASES)

.venv/zoo-installed: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt rl-zoo3
	touch $@

.venv-rejax/installed: benchmarks/rejax-requirements.txt .venv-rejax/pyvenv.cfg
	.venv-rejax/bin/pip install --quiet --requirement $<
	touch $@
