# Installs the wheel on each system, and runs the tests that need no server and no POSIX signal.
# .ci/run has the rest.
name: systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.system }} ${{ matrix.processor }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        processor: [native]
        include:
          - { system: ubuntu-latest, processor: generic }
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Choose the processor
        if: matrix.processor == 'generic'
        run: echo NUMBA_CPU_NAME=generic >> "$GITHUB_ENV"
      - name: Install
        run: python -m pip install --constraint constraints.txt ".[test]"
      - name: Run the README's commands
        run: |
          python examples/flights.py
          relfit glm "claims ~ age" "tests/reference/data/polic*.csv" --family poisson
          relfit sql examples/shortest_paths.sql
      - name: Test
        env:
          # For the tests' own files. The step above runs in the system's encoding.
          PYTHONUTF8: "1"
        run: >
          python -m pytest --numprocesses auto --dist loadfile
          tests/{coding,formula,kernels,recommend,reference,regression,sql,store,tensor}
          tests/io/{parquet,text} tests/test_{contract,sklearn,system}.py
          --ignore tests/recommend/events/test_live.py
          --ignore tests/sql/test_fuzz.py --ignore tests/sql/test_workers.py
