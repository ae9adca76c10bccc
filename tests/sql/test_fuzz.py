import subprocess
import sys
from pathlib import Path


def test_random_scripts_give_rows_or_an_error():
    command = [sys.executable, "-m", "tests.sql.fuzzing", "0", "48"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert done.stdout.startswith("48 scripts")
    assert ", 0 with rows" not in done.stdout
