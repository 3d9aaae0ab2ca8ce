# Each target sets up what it needs, in .venv, at the versions in constraints.txt.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
PEERS := .venv/peers
PLUGINS := .venv/plugins
PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -ra

# .ci/run puts the programs that some tests need here: minio and actionlint.
export PATH := $(CURDIR)/.venv/tools/bin:$(PATH)

# The tests start hundreds of processes, each of which would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint schemas wheel-check gpu-check bench

demo: $(INSTALLED)
	rm -rf build/demo-lab
	$(BIN)/labgates demo build/demo-lab
	$(BIN)/pytest gates/ -q --lab-data=build/demo-lab

test: $(INSTALLED) $(PLUGINS)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED) $(PLUGINS)
	$(PYTEST) -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# schemas/ and the manual's settings tables, from the declared types.
schemas: $(INSTALLED)
	$(BIN)/python -m tools.generate

wheel-check: $(INSTALLED)
	$(BIN)/pytest tests/installed_check.py

# On a machine with a card: every GPU test and both demos.
gpu-check: $(INSTALLED)
	$(BIN)/python -m tools.gpu_check

# `flac -t` is timed too if it is on the path.
bench: $(INSTALLED) $(PEERS)
	$(BIN)/python -m benchmarks $(ARGS)

# Peers to measure against. Only a baseline's process has them on its path.
$(PEERS): | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ \
		HolisticTraceAnalysis==0.5.0 plotly==7.3.0 narwhals==2.31.0

# Other plugins to test beside. Only those tests have them on their path.
$(PLUGINS): | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ \
		pytest-asyncio==1.5.0 pytest-rerunfailures==16.7 pytest-timeout==2.4.0 \
		pytest-fail-slow==0.6.0 pytest-cov==7.1.0 coverage==7.18.1 pytest-randomly==5.1.0

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt \
		--editable '.[dev,torch,diffusers,dask,ffmpeg,cloud]'
	touch $@
