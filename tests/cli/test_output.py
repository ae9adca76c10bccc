"""Output that cannot be written ends a command with a message, or quietly for a closed pipe."""

import os
import resource
import shlex
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import relfit
from relfit.cli import main

PRINTING = [
    "--version",
    "--help",
    "glm y~x t.csv",
    "glm y~x t.csv --json",
    "glmnet y~x t.csv --folds 0 --lambda 0.1",
    "predict fit t.csv",
    "predict fit one.csv",
    "sql s.sql",
    "recommend learn t.csv --save new",
    "recommend evaluate t.csv",
    "recommend top shop",
]
WRITING = [
    "glm y~x t.csv --save out",
    *(f"predict fit t.csv -o out.{suffix}" for suffix in ("csv", "csv.gz", "parquet")),
    "sql s.sql -o out.csv",
    "sql copy.sql",
    "recommend learn t.csv --save out",
    "recommend evaluate t.csv --plot out.png",
    "recommend top shop -o out.parquet",
]


@pytest.fixture
def status(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = "".join(f"{k},{k % 7},{k % 50},{k % 31}\n" for k in range(2000))
    Path("t.csv").write_text(f"x,y,user,item\n{rows}")
    Path("one.csv").write_text("x\n1\n")
    Path("s.sql").write_text("FROM 't.csv'")
    Path("copy.sql").write_text("COPY (FROM 't.csv') TO 'copied.csv'")
    relfit.lm("y ~ x", "t.csv").save("fit")
    relfit.Recommender().learn("t.csv").save("shop")

    def status(command, output):
        """Closing `output` flushes it, as Python does at exit."""
        with output, monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["relfit", *shlex.split(command)])
            patch.setattr(sys, "stdout", output)
            patch.setattr(sys, "stderr", sys.stderr)
            with pytest.raises(SystemExit) as ended:
                main()
        return ended.value.code

    return status


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", PRINTING)
def test_a_full_disk_gives_a_message(status, command):
    message = status(command, Path("/dev/full").open("w"))  # noqa: SIM115
    assert message == "error: cannot write the output: No space left on device"


@pytest.mark.parametrize("command", ["glm y~x t.csv", "predict fit t.csv", "sql s.sql"])
def test_a_closed_pipe_is_quiet(status, command, capfd):
    source, sink = os.pipe()
    os.close(source)
    assert status(command, os.fdopen(sink, "w")) == 1
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("fit", ["glm y~x t.csv", "glmnet y~x t.csv --folds 0"])
def test_a_closed_pipe_does_not_lose_the_model(status, fit):
    source, sink = os.pipe()
    os.close(source)
    status(f"{fit} --save out", os.fdopen(sink, "w", buffering=1))
    assert "y~x" in repr(relfit.load("out"))


@contextmanager
def files_limited_to(size):
    """Such a limit fails a write halfway, as a full disk does."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("command", WRITING)
def test_a_file_that_cannot_be_written_gives_a_message(status, command):
    assert not status(command, Path(os.devnull).open("w"))  # noqa: SIM115
    for path in Path().glob("out*"):
        path.unlink()
    with files_limited_to(500):
        message = status(command, Path(os.devnull).open("w"))  # noqa: SIM115
    assert message.startswith("error: ")
    assert "File too large" in message
    assert not [*Path().glob("out*"), *Path().glob(".relfit*")]
