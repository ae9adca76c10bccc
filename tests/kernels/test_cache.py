"""Machine code is used again wherever it is the same, and nowhere else."""

import os
import shutil
from types import SimpleNamespace

import llvmlite
import numba
import pytest
from numba.core.codegen import JITCPUCodegen

from relfit.errors import StoreError
from relfit.kernels import cache, jit


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package of one source file, an empty wheel and an empty cache."""
    for name in "kernels", "sums":
        (tmp_path / name).mkdir()
    (tmp_path / "sums" / "helper.py").write_text("STEP = 1")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "kernels" / "cache.py"))
    monkeypatch.setattr(cache, "_folder_name", cache._folder_name.__wrapped__)
    monkeypatch.setattr(cache, "BUILT", tmp_path / "kernels" / "built")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "user"))
    return tmp_path


def compiles(argument=4, factor=2, **options):
    """Whether a new process would have to compile this kernel."""
    kernel = jit.cached_jit(lambda x: factor * x, "sums", **options)
    assert kernel(argument) == factor * argument
    return bool(kernel.stats.cache_misses)


def test_a_wheels_kernels_outlive_new_paths_and_times(package, monkeypatch):
    assert [compiles(), compiles()] == [True, False]
    site = package / "site"
    shutil.copytree(package / "sums", site / "sums", copy_function=shutil.copyfile)
    shutil.move(cache.user_folder(), site / "kernels" / "built")
    monkeypatch.setattr(cache, "__file__", str(site / "kernels" / "cache.py"))
    monkeypatch.setattr(cache, "BUILT", site / "kernels" / "built")
    assert not compiles()
    assert not cache.user_folder().exists()


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba, "__version__", "1.0"),
        (llvmlite, "__version__", "1.0"),
        (cache, "sys", SimpleNamespace(implementation=SimpleNamespace(cache_tag="cpython-399"))),
        (JITCPUCodegen, "magic_tuple", lambda self: ("arm64-apple-darwin", "apple-m1", "")),
        (numba.config, "BOUNDSCHECK", 1),
    ],
)
def test_code_for_another_machine_is_not_run(package, monkeypatch, owner, name, value):
    assert compiles()
    shutil.move(cache.user_folder(), cache.BUILT)
    monkeypatch.setattr(owner, name, value)
    assert [compiles(), compiles()] == [True, False]


def test_types_options_and_closures_have_their_own_code(package):
    variants = [{}, {"argument": 0.5}, {"factor": 3}, {"fastmath": {"reassoc", "contract"}}]
    assert [compiles(**variant) for variant in 2 * variants] == 4 * [True] + 4 * [False]


def test_an_edit_compiles_again_and_old_code_is_removed(package, monkeypatch):
    monkeypatch.setattr(cache, "_FOLDERS_KEPT", 2)
    for step in 1, 2, 1, 3:
        (package / "sums" / "helper.py").write_text(f"STEP = {step}")
        compiles()
        for folder in cache.user_folder().iterdir():
            os.utime(folder, (earlier := folder.stat().st_mtime - 60, earlier))
    assert len(list(cache.user_folder().iterdir())) == 2
    for step, is_gone in (1, False), (3, False), (2, True):
        (package / "sums" / "helper.py").write_text(f"STEP = {step}")
        assert compiles() == is_gone


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:-9], lambda x: x[:99] + x[100:]])
def test_a_damaged_file_is_replaced(package, damage):
    compiles()
    (path,) = cache.user_folder().glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_kernels_run_where_none_can_be_kept(package):
    (package / "user").write_text("a file, in which even root can make no folder")
    assert [compiles(), compiles()] == [True, True]
    with pytest.raises(StoreError, match="Set NUMBA_CACHE_DIR"):
        cache.refuse_read_only()
