"""The R package is clean, and its own tests, examples and vignette run on this engine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.servers import postgres

PACKAGE = Path(__file__).parents[2] / "r"

pytestmark = pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")


def require(*packages):
    code = "cat(setdiff(commandArgs(TRUE), rownames(installed.packages())))"
    if missing := subprocess.check_output(["Rscript", "-e", code, *packages], text=True):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"R lacks {missing}")


def run(*command, folder, **variables):
    variables = os.environ | {"RETICULATE_PYTHON": sys.executable, "LANG": "C.UTF-8"} | variables
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    failures = "".join(path.read_text() for path in folder.glob("*.Rcheck/tests/*.fail"))
    assert done.returncode == 0, done.stdout + done.stderr + failures
    return done.stdout


def test_r_cmd_check_is_clean(tmp_path):
    code = "cat(gsub('[(].*?[)]|,', ' ', read.dcf(commandArgs(TRUE), c('Imports', 'Suggests'))))"
    require(*run("Rscript", "-e", code, PACKAGE / "DESCRIPTION", folder=tmp_path).split())
    run("R", "CMD", "build", PACKAGE, folder=tmp_path)
    # The check would otherwise ask a registry about cycles of dependencies.
    (profile := tmp_path / "profile").write_text("options(repos = character())\n")
    with postgres() as url:
        server = urlsplit(url)
        report = run(
            *("R", "CMD", "check", "--no-manual", "--no-vignettes", *tmp_path.glob("*.tar.gz")),
            folder=tmp_path,
            R_PROFILE_USER=str(profile),
            RELFIT_TEST_POSTGRES="true",
            PGHOST=server.hostname,
            PGPORT=str(server.port),
            PGUSER=server.username,
            PGPASSWORD=server.password,
            PGDATABASE="postgres",
        )
    assert "Status: OK" in report, report
    assert "| SKIP 0 |" in (tmp_path / "relfit.Rcheck/tests/testthat.Rout").read_text()


def test_lintr_finds_nothing(tmp_path):
    require("lintr")
    code = "print(lintr::lint_package(commandArgs(TRUE)))"
    assert run("Rscript", "-e", code, PACKAGE, folder=tmp_path) == ""


def test_the_manuals_examples_run(tmp_path):
    require("reticulate", "lmtest", "sandwich")
    library = str(tmp_path)
    run("R", "CMD", "INSTALL", f"--library={library}", PACKAGE, folder=tmp_path)
    page = (PACKAGE.parent / "docs" / "r.md").read_text()
    (tmp_path / "page.R").write_text("".join(re.findall(r"^```r\n(.*?)^```", page, re.S | re.M)))
    assert "z test of coefficients" in run("Rscript", "page.R", folder=tmp_path, R_LIBS=library)
