PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PEERS := .venv-peers

# With it set, every process would compile TensorFlow's Python again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint long chaos gpu-check compat fuzz peers bench docs constraints

install: $(INSTALLED)

# uv is only a faster pip here.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "plyfleet needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[dev]'
	@echo "Compiling the games, the search and TensorFlow's Python, once"
	@$(BIN)/python -c 'import keras' 2>/dev/null & $(BIN)/python -c 'from workers.games import load_game; from workers.search.search import compile_kernels; from workers.search.engine import compile_engine; game = load_game("tictactoe"); compile_kernels(game); compile_engine(game)' && wait
	@touch $@

demo: $(INSTALLED)
	$(BIN)/plyfleet up --model tictactoe --selfplay --gateway --minutes 2

# Many tests wait on servers, so four at a time pay even on two cores.
test: $(INSTALLED)
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

long: $(INSTALLED)
	$(BIN)/pytest -m long $(ARGS)

chaos: $(INSTALLED)
	$(BIN)/pytest -m chaos -s --timeout 1200

# With whatever Python is given, since it must install nothing.
gpu-check:
	$(if $(wildcard $(INSTALLED)),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu $(ARGS)

compat: $(INSTALLED)
	PYTHON=$(BIN)/python scripts/compat

fuzz: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	$(BIN)/python -m tests.broker.fuzz -max_total_time=120

peers: $(PEERS)/.installed

$(PEERS)/.installed: benchmarks/peers/requirements.txt | $(INSTALLED)
	$(BIN)/python -m venv --without-pip $(PEERS)
	$(BIN)/uv pip install --quiet --python $(PEERS)/bin/python -r $<
	@touch $@

bench: $(INSTALLED) peers
	$(BIN)/python -m benchmarks.serving --parts all
	$(BIN)/python benchmarks/selfplay.py

docs: $(INSTALLED)
	$(BIN)/python scripts/command_reference.py > docs/commands.md

constraints: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev --extra gpu --extra onnxruntime-gpu pyproject.toml -o constraints.txt
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		-c constraints.txt benchmarks/peers/requirements.in -o benchmarks/peers/requirements.txt
