PYTHON ?= python3
BIN := .venv/bin

# In their own order, the short files come last, and both processes end together.
PYTEST := pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
export BENCHMARK_FOLDER ?= build/benchmarks

.PHONY: demo test test-torch test-oldest test-newest tools lint lint-pages docs bench

demo: .venv/with-demo
	@$(BIN)/python examples/flights.py

# Idle BLAS threads would spin for a core that another test has.
test test-torch: export OPENBLAS_THREAD_TIMEOUT := 4

test: .venv/with-test
	tests/on-loopback $(BIN)/$(PYTEST)

# The files that are ignored choose their own devices, and would only be repeated.
# PyTorch's threads would spin for a core that the other tests have.
test-torch: .venv/with-test .venv/with-gpu
	OMP_WAIT_POLICY=passive tests/on-loopback $(BIN)/pytest tests/sql --device torch-cpu \
		$(foreach name,batches devices fuzz workers,--ignore tests/sql/test_$(name).py)

test-oldest: RESOLUTION := --constraint build/oldest.txt
test-oldest test-newest: test-%:
	$(PYTHON) -m venv --clear build/$*
	grep -oE '[][a-z-]+>=[0-9.]+' pyproject.toml | sed -E 's/\[.*\]//; s/>=(.*)/==\1.*/' > build/oldest.txt
	build/$*/bin/pip install --quiet $(RESOLUTION) --editable ".[test]"
	tests/on-loopback build/$*/bin/$(PYTEST)

lint: .venv/with-test .venv/with-gpu
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-pages: tools
	build/tools/bin/biome ci --error-on-warnings

# Debian has neither the pages' linter nor Firefox's driver.
tools: build/tools
build/tools:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge \
		biome=2.4.10 geckodriver=0.37.1

docs: .venv/with-docs
	$(BIN)/mkdocs build

bench: .venv/with-bench $(BENCHMARK_FOLDER)/peers $(BENCHMARK_FOLDER)/alpenglow
	tests/on-loopback $(BIN)/python -m benchmarks $(NAMES)

# adelie, rustystats and Alpenglow need an older NumPy than relfit does.
$(BENCHMARK_FOLDER)/peers:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet adelie==1.1.52 pyspark==4.3.0 rustystats==0.9.0 "pyarrow<21" \
		|| (rm -r $@; false)

$(BENCHMARK_FOLDER)/alpenglow:
	-micromamba create --yes --prefix $(abspath $@) --channel conda-forge python=3.9 alpenglow "numpy<2"

# The pip that comes with Python 3.11 is slow to choose among these packages' versions.
.venv/with-%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$*]"
	@touch $@
