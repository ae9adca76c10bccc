import os
import pty
import subprocess
import sys

import pytest
from pyarrow import parquet

COMMAND = [sys.executable, "-m", "relfit", "sql"]


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELFIT_HISTORY", str(tmp_path / "history"))


def run(*arguments, typed=""):
    return subprocess.run([*COMMAND, *arguments], input=typed, capture_output=True, text=True)


def test_a_script_prints_each_result(tmp_path):
    (tmp_path / "t.csv").write_text("x\n1\n2\n")
    script = """CREATE TABLE kept AS FROM t;
        CREATE TABLE T[i:0…] AS SELECT sum(x * ones(2)) * i v FROM t;
        FROM T[$n]; SELECT $name AS name"""
    (tmp_path / "s.sql").write_text(script, "utf-8-sig")
    arguments = ["s.sql", "--table", "t=t.csv", "--param", "n=2", "--param", "name=007"]
    assert run(*arguments, "--db", "work.duckdb").stdout == 'v\n"[6.0, 6.0]"\n\nname\n"007"\n'
    (tmp_path / "s.sql").write_text("SELECT sum(ones(1) * x) AS v FROM kept")
    assert run("s.sql", "--db", "work.duckdb", "-o", "v.parquet").stdout == ""
    assert parquet.read_table("v.parquet").to_pylist() == [{"v": [3]}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s.sql"], "at line 2, column 8"),
        (["absent.sql"], "cannot read"),
        (["--table", "t"], "NAME=DATA"),
    ],
)
def test_bad_input_gives_a_message(tmp_path, arguments, message):
    (tmp_path / "s.sql").write_text("CREATE TABLE T[0] AS\nSELECT nope; FROM T[0]")
    result = run(*arguments)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_piped_statements_go_on_after_an_error():
    result = run(typed="SELECT nope;\nSELECT ';\n' AS a;\nSELECT 2 AS b")
    assert (result.returncode, result.stdout) == (1, 'a\n";\n"\nb\n2\n')


def test_the_prompt_draws_tables_and_keeps_a_history(tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen(COMMAND, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)

        def answer(line, until):
            os.write(ours, line)
            seen = b""
            while until not in seen:
                seen += os.read(ours, 4096)
            return seen

        try:
            answer(b"", b"relfit> ")
            assert b"error: " in answer(b"SELECT nope;\n", b"^")
            answer(b"SELECT ones(2) / 4\n", b"...> ")
            answer(b"AS quarters;\n", b"[0.25, 0.25]")
            os.write(ours, b".quit\n")
            assert process.wait(30) == 0
        finally:
            process.kill()
            os.close(ours)
    assert "nope" in (tmp_path / "history").read_text()
