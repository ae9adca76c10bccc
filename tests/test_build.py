"""The wheel's tag says whether it has machine code. A stand-in does the compiling here."""

import shutil
import zipfile
from pathlib import Path

import pytest

import hatch_build

COMPILES = """
import os, pathlib
folder = pathlib.Path(os.environ["NUMBA_CACHE_DIR"], "relfit", "kernels", "sums-0")
folder.mkdir(parents=True)
(folder / "add-0").write_text("code")
"""


@pytest.mark.parametrize(
    ("program", "setting", "has_kernels"),
    [(COMPILES, "", True), (COMPILES, "0", False), ("import a_missing_compiler", "", False)],
)
def test_a_wheel_is_pure_unless_it_has_kernels(
    tmp_path, monkeypatch, program, setting, has_kernels
):
    for name in "pyproject.toml", "hatch_build.py", "README.md", "LICENSE":
        shutil.copy(hatch_build.ROOT / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RELFIT_BUILD_KERNELS", setting)
    Path("src/relfit").mkdir(parents=True)
    Path("src/relfit/__init__.py").touch()
    Path("src/relfit/__main__.py").write_text(program)
    name = hatch_build.build_wheel(".")
    with zipfile.ZipFile(name) as wheel:
        assert "relfit/__init__.py" in wheel.namelist()
        assert ("relfit/kernels/built/sums-0/add-0" in wheel.namelist()) == has_kernels
    assert name.endswith("py3-none-any.whl") != has_kernels
    needs = " ".join(hatch_build.get_requires_for_build_wheel())
    assert ("numba" in needs) == (setting != "0")
    assert "numba" not in " ".join(hatch_build.get_requires_for_build_editable())
