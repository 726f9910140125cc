PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-all test-beds pytest quick soak lint style types format bench pins schemas

setup: .venv/installed
	@$(BIN)/python -m compileall -q tpi components deploys
	$(BIN)/tpi setup

demo: setup
	$(BIN)/tpi demo

test: SELECTION = -m "not slow" --maxfail=10
# Without its cache mypy takes minutes, so it runs beside the tests.
test test-all: style test-beds
	$(MAKE) --jobs=2 types pytest SELECTION='$(SELECTION)'

pytest:
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder --durations=20 $(SELECTION)

test-beds: setup
	$(BIN)/tpi setup --kubernetes
	$(BIN)/python -m tests.support.prepare

# Needs neither Pulumi nor containers.
quick: lint
	$(BIN)/pytest -m "not e2e"

SEED ?= 1
soak: setup
	$(BIN)/pytest tests/e2e/test_soak.py --capture=no --soak-jobs=200 --soak-seed=$(SEED)

lint: style types

style: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	find deploys/files tpi/doctor -name '*.sh' -exec $(BIN)/shellcheck {} +
	$(BIN)/lint-imports --no-cache --no-logo

types: .venv/installed
	$(BIN)/mypy

format: .venv/installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: setup
	$(BIN)/python -m benchmarks

schemas: .venv/installed
	for kind in stack job policy; do schema=$$($(BIN)/tpi schema $$kind) && printf '%s\n' "$$schema" > schemas/$$kind.json || exit; done
	$(BIN)/python docs/generate.py
	$(BIN)/python -m tpi.components.generate_args

pins: .venv/installed
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		--upgrade pyproject.toml -o requirements-dev.txt

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
