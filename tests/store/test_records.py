import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import relfit
from relfit import store

SAMPLES = Path(__file__).parents[1] / "samples"
FORMULA = "claims ~ region * urban + ns(age, 3) + months + age + offset(log(exposure))"


@pytest.fixture
def saved(policies, tmp_path):
    relfit.lm("score ~ x + cover", policies).save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members[name] = change(members[name])
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "weights": "w"},
        {"family": "tweedie", "power": 1.3},
        {"family": "negative.binomial", "theta": 2},
        {"family": "poisson", "lambda_": 0.01, "alpha": 0.5},
    ],
)
def test_a_loaded_model_answers_as_the_saved_one(policies, tmp_path, options):
    model = relfit.glm(FORMULA, policies, **options)
    model.save(tmp_path / "model")
    loaded = relfit.load(tmp_path / "model")
    assert loaded.summary() == model.summary()
    assert loaded.to_sql() == model.to_sql()
    assert_array_equal(loaded.predict(policies), model.predict())
    assert_array_equal(loaded.residuals(policies), model.residuals())
    with pytest.raises(relfit.Error, match="does not hold its training data"):
        loaded.predict()


def test_a_loaded_path_answers_as_the_saved_one(policies, tmp_path):
    path = relfit.glmnet("score ~ x + z + region", policies)
    path.save(tmp_path / "path")
    loaded = relfit.load(tmp_path / "path")
    assert loaded.tidy() == path.tidy()
    assert loaded.model().summary() == path.model().summary()
    with pytest.raises(relfit.Error, match="nearest"):
        loaded.model(0.12345)


@pytest.mark.parametrize("version", range(1, store.FORMAT + 1))
def test_every_format_opens(policies, version):
    """The samples are never written again: every later version must read them as they are."""
    model, path = (relfit.load(SAMPLES / f"{kind}-{version}.relfit") for kind in ("glm", "glmnet"))
    refit = relfit.glm(model.formula, policies, family="negative.binomial", weights="w")
    assert_allclose(model.predict(policies), refit.predict(), rtol=1e-7)
    assert_allclose(model.predict_se(policies), refit.predict_se(), rtol=1e-7)
    assert_allclose([model.theta, model.aic], [refit.theta, refit.aic], rtol=1e-7)
    assert "weights = w" in model.summary()
    rerun = relfit.glmnet(
        path.model().formula, policies, family="binomial", folds="fold", lambdas=8
    )
    assert_allclose(path.lambda_min, rerun.lambda_min)
    assert_allclose(path.model().predict(policies), rerun.model().predict(), rtol=1e-6)


def test_format_2_keeps_what_is_not_estimable(policies):
    """The sample is score ~ region * urban, fitted without the urban policies of the west."""
    means = policies.groupby(["region", "urban"], as_index=False)["score"].mean()
    expected = means["score"].mask((means["region"] == "west") & means["urban"])
    assert_allclose(relfit.load(SAMPLES / "aliased-2.relfit").predict(means), expected)


def test_format_2_keeps_absorbed_effects(policies):
    model = relfit.load(SAMPLES / "glm-effects-2.relfit")
    refit = relfit.glm(model.formula, policies, family="poisson")
    assert np.isnan(refit.predict()).any()
    assert_allclose(model.predict(policies), refit.predict(), rtol=1e-7)
    assert_allclose(model.fixed_effects()["estimate"], refit.fixed_effects()["estimate"], 1e-7)


def test_format_2_keeps_the_errors_of_a_wide_factor(policies):
    """The sample was fitted with no room for a dense X'WX, and has HC1 errors."""
    model = relfit.load(SAMPLES / "glm-wide-2.relfit")
    refit = relfit.lm(model.formula, policies).robust("HC1")
    assert_allclose(model.tidy()["std_error"], refit.tidy()["std_error"], rtol=1e-7)
    # A level of one row has a robust error of 0, which is the square root of rounding.
    assert_allclose(model.predict_se(policies), refit.predict_se(), rtol=1e-7, atol=1e-7)


def test_a_file_cut_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 37):
        saved.write_bytes(whole[:length])
        with pytest.raises(relfit.Error, match="truncated"):
            relfit.load(saved)


def test_a_changed_byte_is_refused_or_harmless(saved):
    whole, summary = saved.read_bytes(), relfit.load(saved).summary()
    refused = 0
    for position in range(len(whole)):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            assert relfit.load(saved).summary() == summary
        except relfit.Error:
            refused += 1
    assert refused > len(whole) / 2


@pytest.mark.parametrize("change", [{"format": store.FORMAT + 1}, {"kind": "forest"}])
def test_a_newer_file_is_refused(saved, change):
    rewrite(saved, "relfit.json", lambda header: json.dumps(json.loads(header) | change))
    with pytest.raises(relfit.Error, match="newer relfit"):
        relfit.load(saved)


def test_pickled_arrays_are_not_loaded(saved):
    pickled = io.BytesIO()
    np.save(pickled, np.array([1.0, 2.0, 3.0], dtype=object))
    rewrite(saved, "beta.npy", lambda _: pickled.getvalue())
    with pytest.raises(relfit.Error, match="beta does not hold numbers"):
        relfit.load(saved)


def as_npy(array, **header):
    written = io.BytesIO()
    described = np.lib.format.header_data_from_array_1_0(array) | header
    np.lib.format.write_array_header_1_0(written, described)
    return written.getvalue() + array.tobytes()


@pytest.mark.parametrize(
    ("sample", "name", "content", "cause"),
    [
        ("glm", "beta", as_npy(np.zeros(22), shape=(10**11,)), "does not fit its shape"),
        ("glm", "beta", as_npy(np.zeros(22, complex)), "does not hold numbers"),
        ("glm", "root", as_npy(np.zeros(22 * 22)), "root has the shape"),
        ("glmnet", "lambdas", as_npy(np.zeros((7, 1))), "lambdas has the shape"),
        ("glmnet", "lambdas", as_npy(np.full(7, np.nan)), "impossible"),
        ("glmnet", "betas", as_npy(np.zeros((7, 6), bool)), "Cannot cast"),
        ("disgd", "1/ledger.items", as_npy(np.zeros((0, 2**33), np.int32)), "more slots"),
        ("blend", "1/ledger.items", as_npy(np.zeros((1, 2), np.int32)), "disagree"),
        ("blend", "item parts", as_npy(np.zeros((2**31, 0), np.int32)), "shorter"),
        ("blend", "0/ledger.sizes", as_npy(np.zeros(1, np.int64)), "out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_sound_archive_with_a_wrong_array_is_refused(tmp_path, sample, name, content, cause):
    path = Path(shutil.copy(SAMPLES / f"{sample}-1.relfit", tmp_path))
    rewrite(path, f"{name}.npy", lambda _: content)
    with pytest.raises(relfit.Error, match=cause):
        relfit.load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("nobs", "400"),
        ("nobs", 10**400),
        ("df_residual", 401),
        ("null_deviance", None),
        ("dispersion", -1.0),
        ("lambda_", "x"),
        ("solver", 1),
        ("dropped", []),
        ("weights", {}),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_sound_archive_with_a_wrong_field_is_refused(saved, name, value):
    def changed(text):
        fields = (header := json.loads(text))["fields"]
        (fields if name in fields else fields["notes"])[name] = value
        return json.dumps(header)

    rewrite(saved, "relfit.json", changed)
    with pytest.raises(relfit.Error, match="damaged"):
        relfit.load(saved)


@pytest.mark.parametrize("path", [None, "a\0", "~no such user/model", "absent/model"])
def test_what_cannot_be_a_path_is_refused(saved, path, monkeypatch):
    monkeypatch.chdir(saved.parent)
    for use in relfit.load, relfit.load(saved).save:
        with pytest.raises(relfit.Error):
            use(path)
    assert list(saved.parent.iterdir()) == [saved]


def test_other_files_are_named_as_such(policies_csv, tmp_path):
    with pytest.raises(relfit.Error, match="not a relfit model"):
        relfit.load(policies_csv)
    with pytest.raises(relfit.Error, match="No such file"):
        relfit.load(tmp_path / "absent")


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before, model = saved.read_bytes(), relfit.lm("y ~ 1", {"y": [1, 2]})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(relfit.Error, match="No space left"):
        model.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


KILLED_WRITER = """
import os, signal, sys
from relfit import store
with store.replacing(sys.argv[1]) as file:
    file.write(bytes(100_000))
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
"""


def test_the_drafts_of_killed_writers_do_not_pile_up(tmp_path):
    for _ in range(3):
        subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "model"])
        assert sorted(path.suffix for path in tmp_path.iterdir()) == [".lock", ".part"]
    with store.replacing(tmp_path / "model") as file:
        file.write(b"whole")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_living_writer_keeps_its_draft(tmp_path):
    with store.replacing(tmp_path / "model") as slow:
        slow.write(b"slow")
        slow.flush()
        with store.replacing(tmp_path / "model") as quick:
            quick.write(b"quick")
    assert (tmp_path / "model").read_bytes() == b"slow"
