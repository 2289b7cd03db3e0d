PYTHON ?= python3
BIN := .venv/bin
LOCK := requirements.lock
DEV_LOCK := requirements-dev.lock
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 \
	--custom-compile-command "make lock" pyproject.toml

.PHONY: help install demo test lint docs lock bench kafka kafka-stop

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-11s %s\n", $$1, $$2}' Makefile

install: .venv/.installed ## Install the sapma command into .venv

demo: .venv/.installed ## Find the incidents in a few days of generated traffic
	@$(BIN)/sapma demo

test: .venv/.installed-dev ## Run the tests; ARGS go to pytest
	$(BIN)/pytest $(ARGS)

lint: .venv/.installed-dev ## Check style, types and layering
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed ## Write the references from the config models and the commands
	$(BIN)/python docs/generate.py

lock: | $(BIN)/uv ## Pin the dependencies of pyproject.toml; ARGS=--upgrade moves the pins
	$(COMPILE) $(ARGS) --output-file $(LOCK)
	$(COMPILE) $(ARGS) --extra dev --constraint $(LOCK) --output-file $(DEV_LOCK)

bench: .venv/.installed-dev .services/peers/.installed ## Measure speed beside peers; ARGS pick rows
	$(BIN)/python -m benchmarks.speed $(ARGS)

kafka: ## Start a Kafka broker on localhost:9092 (needs Java 17 and Maven)
	@$(PYTHON) -m tests.services.kafka start

kafka-stop: ## Stop that broker
	@$(PYTHON) -m tests.services.kafka stop

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"Sapma needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.installed: pyproject.toml $(LOCK) | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --requirement $(LOCK) --editable .
	@touch $@

.services/peers/.installed: benchmarks/peers/requirements.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python .venv .services/peers
	$(BIN)/uv pip install --quiet --compile-bytecode --python .services/peers --requirement $<
	@touch $@

.venv/.installed-dev: .venv/.installed $(DEV_LOCK)
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --requirement $(DEV_LOCK)
	@touch $@
