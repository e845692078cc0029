import subprocess
import sys

import numpy as np

from rowview.compute.hashing import hash_spans, salted
from rowview.compute.kernels import aligned_zeros, frozen


def test_a_cached_kernel_follows_a_callee_in_another_file(tmp_path):
    (package := tmp_path / "sample").mkdir()
    header = "from rowview.compute.kernels import body, kernel\n"
    (package / "outer.py").write_text(
        header + "from sample.inner import value\n@kernel\ndef run(): return value()"
    )
    for value in (1, 22):
        (package / "inner.py").write_text(header + f"@body\ndef value(): return {value}")
        command = [sys.executable, "-c", "from sample.outer import run; print(run())"]
        assert int(subprocess.check_output(command, cwd=tmp_path)) == value
    assert list(package.rglob("*.nbc"))


def test_aligned_arrays_start_on_a_cache_line():
    assert {aligned_zeros(size).ctypes.data % 64 for size in range(1, 40)} == {0}


def test_hashes_equal_their_definition():
    """They decide splits and saved models' slots, so they may never change."""

    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    golden, text = 0x9E3779B97F4A7C15, b"twelve bytes"
    assert salted(np.array([5], np.uint64), 7)[0] == mix(mix(7 + golden) ^ 5)
    first, second = (int.from_bytes(part, "little") for part in (text[:8], text[8:]))
    found = hash_spans(frozen(np.array([0, 12])), np.frombuffer(text, np.uint8))
    assert found[0] == mix(mix(12 * golden % 2**64 ^ first) ^ second)
