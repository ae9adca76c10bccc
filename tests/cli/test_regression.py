import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import relfit
from relfit.cli import main


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    """Run a command; return its output, and its messages if it fails."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["relfit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capfd.readouterr()
        assert bool(ended.value.code) == fails, (ended.value.code, err)
        return out, err + str(ended.value.code or "")

    return run


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout


def test_glm_prints_the_summary_or_json(run, policies_csv):
    formula = "claims ~ region + age + months"
    model = relfit.glm(formula, policies_csv, family="poisson", weights="w")
    command = "glm", formula, policies_csv, "--family", "poisson", "--weights", "w"
    assert run(*command) == (model.summary() + "\n", "")
    described = json.loads(run(*command, "--json")[0])
    assert described["coef"] == model.coef | {"months": None}
    assert described["deviance"] == model.deviance


@pytest.mark.parametrize("output", [None, "out.csv", "out.csv.gz", "out.parquet"])
def test_predict_writes_a_value_for_each_row(run, policies_csv, output):
    run("glm", "lapsed ~ gap + cover", policies_csv, "--family", "binomial", "--save", "m")
    out, _ = run("predict", "m", policies_csv, *(["-o", output] if output else []))
    reader = pd.read_parquet if output == "out.parquet" else pd.read_csv
    written = reader(output or io.StringIO(out))
    assert_allclose(written["prediction"], relfit.load("m").predict(policies_csv))


def test_a_cox_model_is_fitted_and_predicts(run, policies_csv):
    formula = "Surv(w, gap > 0) ~ cover + strata(region)"
    arguments = "coxph", formula, policies_csv, "--ties", "breslow", "--robust"
    model = relfit.coxph(formula, policies_csv, ties="breslow", robust=True)
    assert run(*arguments, "--save", "m")[0] == model.summary() + "\n"
    assert json.loads(run(*arguments, "--json")[0])["concordance"] == model.concordance
    written = pd.read_csv(io.StringIO(run("predict", "m", policies_csv, "--type", "lp")[0]))
    assert_allclose(written["prediction"], model.predict(policies_csv, type="lp"))
    path = run("glmnet", formula, policies_csv, "--family", "cox", "--folds", "3")[0]
    assert path.startswith("cox path")


def test_absorbed_effects_are_fitted_and_a_dropped_group_predicts_na(run):
    pd.DataFrame({"y": [1, 3, 0, 0], "shop": [7, 7, 8, 8]}).to_csv("sales.csv", index=False)
    out, _ = run("glm", "y ~ 1 | shop", "sales.csv", "--family", "poisson", "--save", "m")
    assert "(2 observations and 1 group dropped" in out
    predicted = pd.read_csv(io.StringIO(run("predict", "m", "sales.csv")[0]))
    assert_allclose(predicted["prediction"], [2, 2, float("nan"), float("nan")])


@pytest.mark.parametrize("command", [["multinom"], ["polr", "--method", "probit"]])
def test_a_model_of_classes_is_fitted_and_predicts(run, policies_csv, command):
    arguments = *command, "factor(region) ~ gap + cover", policies_csv, "--weights", "w"
    out, _ = run(*arguments, "--save", "m")
    model = relfit.load("m")
    assert out == model.summary() + "\n"
    assert ('method = "probit"' in out) == ("polr" in command)
    assert json.loads(run(*arguments, "--json")[0])["classes"] == model.classes
    written = pd.read_csv(io.StringIO(run("predict", "m", policies_csv)[0]))
    assert list(written) == [f"prediction_{label}" for label in model.classes]
    assert_allclose(written, model.predict(policies_csv))
    run("predict", "m", policies_csv, "--type", "class", "-o", "out.parquet")
    written = pd.read_parquet("out.parquet")["prediction"].fillna("")
    assert list(written) == [x or "" for x in model.predict(policies_csv, type="class")]


def test_glmnet_saves_a_path_that_predict_uses(run, policies_csv):
    out, _ = run(
        "glmnet", "score ~ x + z", policies_csv, "--folds", "fold", "--save", "p", "--json"
    )
    path = relfit.glmnet("score ~ x + z", policies_csv, folds="fold")
    assert json.loads(out)["coef_min"] == path.model(path.lambda_min).coef
    scores = pd.read_csv(io.StringIO(run("predict", "p", policies_csv)[0]))
    assert_allclose(scores["prediction"], path.model(path.lambda_1se).predict())
    assert "lambda_1se" in run("glmnet", "score ~ x + z", policies_csv)[0]


def test_a_column_that_was_text_in_training_stays_text(run):
    Path("train.csv").write_text("y;zip\n1;01\n2;01\n5;1\n")
    Path("new.csv").write_text("zip,note\n01,a\n1,b\n")
    run("glm", "y ~ zip", "train.csv", "--types", "zip=text", "--save", "m")
    assert_allclose([float(x) for x in run("predict", "m", "new.csv")[0].split()[1:]], [1.5, 5])


@pytest.mark.filterwarnings("default::relfit.FitWarning")
def test_warnings_go_to_standard_error(run, policies_csv):
    out, err = run("glm", "I(x > 0) ~ x", policies_csv, "--family", "binomial", "--json")
    assert err.startswith("warning: separation")
    assert json.loads(out)["nobs"] == 400


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["glm", "y ~ wieght", "t.csv"], "Did you mean 'weight'?"),
        (["glm", "y ~ weight + * 2", "t.csv"], "y ~ weight + * 2\n               ^"),
        (["glm", "y ~ typo", "t.csv"], "--types COLUMN=TYPE"),
        (["glm", "y ~ weight", "absent.csv"], "absent.csv"),
        (["glm", "y ~ weight", "t.csv", "--save", "t.csv"], "would destroy"),
        (["glm", "y ~ weight", "t.csv", "--save", "no/m"], "no folder no"),
        (["glm", "y ~ weight", "t.csv", "--scheme", "bch"], "needs --workers"),
        (["predict", "t.csv", "t.csv"], "not a relfit model"),
    ],
)
def test_bad_input_gets_a_message(run, arguments, message):
    Path("t.csv").write_text(
        "y,weight,typo\n" + "".join(f"{i},{i % 3},{i}.5\n" for i in range(30)) + "1,2,5O.1\n"
    )
    out, err = run(*arguments, fails=True)
    assert message in err
    assert out == ""


def test_a_refused_row_leaves_the_old_output(run, policies):
    relfit.lm("score ~ cover", policies).save("m")
    Path("new.csv").write_text("cover\n" + "full\n" * 100_000 + "gold\n")
    Path("out.csv").write_text("old")
    assert "'gold'" in run("predict", "m", "new.csv", "-o", "out.csv", fails=True)[1]
    assert Path("out.csv").read_text() == "old"


def test_long_work_shows_a_bar_on_a_terminal():
    code = (
        "import time; from relfit.cli.terminal import ProgressBars\n"
        "with ProgressBars().task('Reading', 4) as advance:\n"
        "    advance(1); time.sleep(1.5)"
    )
    ours, theirs = pty.openpty()
    subprocess.run([sys.executable, "-c", code], stderr=theirs, check=True, env={"TERM": "xterm"})
    os.close(theirs)
    shown = os.read(ours, 100_000).decode()
    os.close(ours)
    assert "Reading" in shown
    assert "25%" in shown


@pytest.mark.parametrize(
    ("arguments", "unloaded"),
    [
        (["--help"], {"numba", "scipy", "ray", "numpy"}),
        (
            ["glm", "lapsed ~ x * region", "DATA", "--family", "binomial"],
            {"numba", "pandas", "ray"},
        ),
    ],
)
def test_quick_commands_load_little(policies_csv, arguments, unloaded):
    arguments = [str(policies_csv) if argument == "DATA" else argument for argument in arguments]
    out = python(
        f"import atexit, sys; sys.argv[1:] = {arguments!r}\n"
        "atexit.register(lambda: print(*sys.modules))\n"
        "from relfit.cli import main; main()"
    )
    loaded = set(out.splitlines()[-1].split())
    assert "relfit.cli" in loaded
    assert not loaded & unloaded


def test_a_missing_extra_names_its_install_command(policies, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(relfit.Error, match=r"pip install .*\[plot\]"):
        relfit.lm("score ~ x", policies).plot()


@pytest.mark.parametrize(("output", "sep"), [("out.csv", ","), ("out.tsv", "\t")])
def test_predict_keeps_columns_as_they_were_written(run, output, sep):
    relfit.lm("y ~ x", {"x": [0, 1, 2], "y": [0, 2, 4]}).save("m")
    Path("new.csv").write_text('id,x\n007,1.5\n"7,a",NA\n')
    run("predict", "m", "new.csv", "--keep", "id", "--keep", "x", "-o", output)
    written = pd.read_csv(output, sep=sep, dtype={"id": str})
    assert list(written) == ["id", "x", "prediction"]
    assert list(written["id"]) == ["007", "7,a"]
    assert_allclose(written[["x", "prediction"]], [[1.5, 3], [float("nan")] * 2])
    assert "Did you mean 'id'" in run("predict", "m", "new.csv", "--keep", "ids", fails=True)[1]
    twice = run("predict", "m", "new.csv", "--keep", "id", "--keep", "id", fails=True)
    assert "kept twice" in twice[1]


def test_a_summary_prints_where_the_output_lacks_its_letters(run, monkeypatch):
    Path("t.csv").write_text("y,region\n1,Nord\n2,Nord\n4,Süd\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    run("glm", "y ~ region", "t.csv")
    assert rb"regionS\xfcd" in sys.stdout.buffer.getvalue()


def test_a_fit_and_its_file_need_no_unix_module(policies_csv, tmp_path):
    out = python(
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['fcntl', 'resource', 'termios', 'pwd', 'grp']))\n"
        "import relfit\n"
        f"relfit.lm('score ~ x', {str(policies_csv)!r}).save({str(tmp_path / 'm')!r})\n"
        f"print(relfit.load({str(tmp_path / 'm')!r}).nobs)"
    )
    assert out == "400\n"
