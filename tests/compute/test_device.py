"""Choosing a GPU. The kernels themselves are tested in tests/gpu."""

import ctypes
from types import SimpleNamespace

import polars as pl
import pytest

import rowview as rv
from rowview.compute import settings
from rowview.errors import NoGpuError
from tests.support import Centre


def no_driver(name):
    raise OSError(name)


def driver_without_a_card(_):
    return SimpleNamespace(cuInit=lambda flags: 100)


@pytest.mark.parametrize(
    ("load", "message"), [(no_driver, "no CUDA driver"), (driver_without_a_card, "finds none")]
)
def test_asking_for_a_gpu_where_there_is_none_is_an_error(monkeypatch, load, message):
    settings.require_gpu.cache_clear()
    monkeypatch.setattr(ctypes, "CDLL", load)
    with pytest.raises(NoGpuError, match=message), rv.using(device="cuda"):
        pass
    assert not settings.on_gpu()


def test_explain_says_where_each_step_runs(monkeypatch):
    class Anywhere(Centre):
        has_gpu_form = True

    monkeypatch.setattr(settings, "require_gpu", lambda: None)
    rows = rv.view(pl.DataFrame({"x": [1.0, 2.0]}))
    both = rv.chain(Centre("x"), Anywhere("x")).fit(rows).transform(rows)
    assert "[" not in both.explain()
    with rv.using(device="cuda"):
        assert [line.strip() for line in both.explain().splitlines()] == [
            "Anywhere: x -> x [GPU]",
            "Centre: x -> x [CPU]",
            "a table of 2 rows [CPU]",
        ]
