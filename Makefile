PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/with-demo
	@$(BIN)/python examples/flights.py

test: .venv/with-test
	tests/on-loopback $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/with-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/with-bench
	$(BIN)/python benchmarks/regression.py

.venv/with-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
