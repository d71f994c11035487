PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# With it set, every process would compile TensorFlow's Python again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint chaos compat fuzz bench constraints

install: $(INSTALLED)

# uv is only a faster pip here.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "plyfleet needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c constraints.txt -e '.[dev]'
	@touch $@

demo: $(INSTALLED)
	$(BIN)/plyfleet up --model tictactoe --selfplay --minutes 2

test: $(INSTALLED)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: $(INSTALLED)
	$(BIN)/pytest -m chaos -s --timeout 1200

compat: $(INSTALLED)
	scripts/compat

fuzz: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	$(BIN)/python -m tests.broker.fuzz -max_total_time=120

bench: $(INSTALLED)
	$(BIN)/plyfleet bench --private --model tablut --clients 4 --rows 64
	$(BIN)/plyfleet bench --private --model tictactoe --clients 1 --rows 1
	$(BIN)/python benchmarks/selfplay.py

constraints: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev pyproject.toml -o constraints.txt
