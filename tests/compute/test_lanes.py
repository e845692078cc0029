import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from llvmlite import binding

from rowview.compute import lanes
from rowview.compute.lanes import (
    any_above,
    as_written,
    first,
    load,
    maximum,
    prefetch,
    rsqrt,
    splat,
    store,
    total,
)


def every_operation(width):
    def run(x, y, out):
        prefetch(x, 1000)
        a, b = load(x, 1, width), load(y, 0, width)
        a += splat(2, width)
        store(out, 0, maximum(a * b - a, a / b) * rsqrt(b))
        return total(a)

    return numba.njit(run, _nrt=False)  # reference counts would bring in x86 atomics


@pytest.mark.parametrize("width", [4, 8, 16])
def test_lanes_equal_numpy(width):
    x, y = np.random.default_rng(0).uniform(0.1, 5, (2, 17)).astype(np.float32)
    out = np.zeros(17, np.float32)
    a, b = x[1 : width + 1] + 2.0, y[:width].astype(float)
    assert every_operation(width)(x, y, out) == pytest.approx(a.sum())
    np.testing.assert_allclose(out[:width], np.maximum(a * b - a, a / b) / np.sqrt(b), rtol=2**-11)
    assert not out[width:].any()


def test_any_above_looks_at_every_lane():
    run = numba.njit(lambda x, bar: any_above(load(x, 0, 64), splat(bar, 64)))
    for x in np.eye(64, dtype=np.float32):
        assert run(x, 0.5)
        assert not run(x, 1.0)


def test_lanes_compile_for_arm(monkeypatch):
    monkeypatch.setattr(lanes, "_FEATURES", ["+neon"])
    run, x = every_operation(8), np.full(9, 4, np.float32)
    out = np.zeros(8, np.float32)
    run(x, x, out)
    np.testing.assert_allclose(out, 9, rtol=2**-11)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        arm = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine()
    except RuntimeError:
        pytest.skip("this llvmlite has no Arm back end")
    module = binding.parse_assembly(run.inspect_llvm(run.signatures[0]))
    module.triple, module.data_layout = arm.triple, str(arm.target_data)
    assert ".4s" in arm.emit_assembly(module)


def test_bounds_checks_cover_the_last_lane():
    code = (
        "import numba, numpy; from rowview.compute.lanes import load, total\n"
        "numba.njit(lambda x: total(load(x, 1, 8)))(numpy.zeros(8, 'f'))"
    )
    env = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    run = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert "IndexError" in run.stderr


def test_a_loop_as_written_is_neither_unrolled_nor_vectorized():
    @numba.njit(fastmath=True)
    def squares(x):
        sum = np.float32(0)
        for i in range(len(x) - 3):
            as_written()
            sum += first(load(x, i, 4)) * x[i]
        return sum

    assert squares(np.arange(7, dtype=np.float32)) == 0 + 1 + 4 + 9
    assert squares.inspect_llvm(squares.signatures[0]).split("\ndefine")[1].count(" fmul ") == 1
