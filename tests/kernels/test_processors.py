"""The kernels assume no processor. Each test has its own process, since the target is read once."""

import os
import subprocess
import sys

import numpy as np
import pytest
from llvmlite import binding

import relfit
from relfit.kernels import simd
from relfit.kernels.jit import no_alloc_kernel
from relfit.regression.matrix import numba_kernels, operator
from relfit.tensor.cpu import jit
from relfit.tensor.cpu.picking import pick_each


@no_alloc_kernel
def _use_each_intrinsic(square, turned, found):
    lanes = len(square)
    simd.prefetch(square, 0)
    simd.transpose(square, 0, lanes, turned, 0, lanes)
    few = simd.masked_load(square, lanes, 3)
    simd.store(found, 0, simd.minimum(simd.load(square, 0) * simd.splat(square[0, 2]), few))
    near = simd.abs_at_most(few - simd.load(square, 0), square[0, 2])
    return simd.reduce_add(simd.load(square, 0)), simd.extract(few, 1), near


def check_intrinsics():
    for dtype, lanes in (np.float32, simd.SINGLES), (np.float64, simd.DOUBLES):
        square = np.random.default_rng(0).integers(1, 9, (lanes, lanes)).astype(dtype)
        turned, found, (first, second) = np.zeros_like(square), np.zeros(lanes, dtype), square[:2]
        near = sum(1 << k for k in range(3) if abs(second[k] - first[k]) <= first[2])
        assert _use_each_intrinsic(square, turned, found) == (first.sum(), second[1], near)
        assert (turned == square.T).all()
        assert (found == np.fmin(first * first[2], [*second[:3], *[np.nan] * (lanes - 3)])).all()


def check_a_fit():
    random = np.random.default_rng(0)
    x, group = random.normal(size=(11, 1003)), random.integers(3, size=1003)
    table = {f"x{k}": x[k] for k in range(11)} | {"group": group.astype(str)}
    operator.NUMBA_MIN_ROWS = 0
    model = relfit.lm("x0 ~ " + " + ".join(list(table)[1:]), table)
    design = np.column_stack([np.ones(1003), *x[1:], group == 1, group == 2])
    expected = np.linalg.lstsq(design, x[0])[0]
    np.testing.assert_allclose(list(model.coef.values()), expected, atol=1e-12)
    assert numba_kernels.sandwich.signatures


def check_a_loop():
    """Returns its LLVM code."""
    weights = np.random.default_rng(0).integers(1, 5, (50, 300)).astype(np.float32)
    sums, codes, address = weights.cumsum(1), [], jit._address
    jit._address = lambda code, name: codes.append(code) or address(code, name)
    assert (pick_each(weights, np.full(50, 0.3001)) == (sums <= 0.3001 * sums[:, -1:]).sum(1)).all()
    return codes[0]


def check_generic():
    assert simd.DOUBLES == 4
    check_intrinsics()
    check_a_fit()
    assembly = jit._llvm()[1].emit_assembly(binding.parse_assembly(check_a_loop()))
    assert "ymm" not in assembly  # These registers came with AVX.


def check_other_systems():
    """LLVM ends the process at an instruction that a target lacks."""
    check_intrinsics()
    codes = [check_a_loop(), *_use_each_intrinsic.inspect_llvm().values()]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for triple in "arm64-apple-darwin", "aarch64-unknown-linux-gnu", "x86_64-pc-windows-msvc":
        machine = binding.Target.from_triple(triple).create_target_machine()
        for module in map(binding.parse_assembly, codes):
            module.triple, module.data_layout = triple, str(machine.target_data)
            assert machine.emit_object(module)


@pytest.mark.parametrize("check", [check_generic, check_other_systems])
def test_kernels_need_no_feature_of_this_processor(check, tmp_path):
    program = f"from tests.kernels.test_processors import *; {check.__name__}()"
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
