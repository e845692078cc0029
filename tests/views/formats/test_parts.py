"""Folders of parts, and full disks."""

import resource
import tempfile
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

import rowview as rv
from rowview.errors import DataError, DiskFullError

ROWS = rv.view({"x": np.random.default_rng(0).random(100_000)})


@contextmanager
def little_room():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("format", [None, "csv"])
def test_a_folder_can_replace_the_one_that_it_reads(tmp_path, format):
    rv.concat([rv.view({"x": [i]}) for i in range(70)]).write(f"{tmp_path}/out/", format=format)
    out = tmp_path / "out"
    assert len(list(out.iterdir())) == 3
    rv.read(out).filter(pl.col("x") > 67).write(out, format=format)
    assert rv.read(out).to_numpy("x").tolist() == [68, 69]
    with pytest.raises(DataError):
        rv.Cast("x", to="int8").transform(rv.view({"x": [300]})).write(out)
    assert (list(tmp_path.iterdir()), rv.read(out).count()) == ([out], 2)


def test_a_folder_that_holds_anything_else_is_never_replaced(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(FileExistsError, match=r"would delete .*notes\.txt"):
        ROWS.write(tmp_path)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv", "rows.arrow", "rows/"])
def test_a_full_disk_leaves_no_output(tmp_path, name):
    with little_room(), pytest.raises(DiskFullError, match="Nothing was changed"):
        ROWS.write(f"{tmp_path}/{name}")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_while_spilling_names_the_fix(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cached = ROWS.cache()
    with rv.using(memory=1):
        with little_room(), pytest.raises(DiskFullError, match="TMPDIR"):
            cached.to_arrow()
        assert cached.to_arrow().equals(ROWS.to_arrow())
    assert not list(tmp_path.iterdir())
