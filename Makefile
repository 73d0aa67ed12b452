PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Most tests wait for other processes, so more of them than cores run well together.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist worksteal

.PHONY: demo test test-fast test-html lint bench constraints clean

demo: $(INSTALLED)
	$(BIN)/treadle demo

test: lint
	$(PYTEST)

test-fast: $(INSTALLED)
	$(PYTEST) -m "not slow" --stores sqlite

test-html: lint
	$(PYTEST) --html reports/tests.html --self-contained-html

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Treadle needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[postgres,redis,dev]'
	touch $@

# Pins the newest versions that pyproject.toml allows.
constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable '.[postgres,redis,dev]'
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
	touch $(INSTALLED)

clean:
	rm -rf .venv reports dist .mypy_cache .pytest_cache .ruff_cache .import_linter_cache .hypothesis
