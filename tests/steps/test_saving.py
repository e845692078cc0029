import datetime as dt
import json
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge

import rowview as rv
from rowview.errors import ModelFileError
from tests.support import Centre

CUSTOM = {"Centre": Centre, "len": len}


def holding(value):
    step = Centre("x").fit({"x": [1, 3]})
    step.value_ = value
    return step


@pytest.fixture
def path(tmp_path):
    holding(np.arange(100)).save(tmp_path / "model.rv")
    return tmp_path / "model.rv"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(manifest := json.loads(entries["manifest.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (entries | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, 0.1, float("inf"), "é", (1, [2]), frozenset("a"), {0: {"dict": 1}}],
        [dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.timedelta(1, 2, 3)],
        [np.float32(0.5), np.datetime64("2020-01-02"), np.float32, len],
        [np.arange(6, dtype=np.int8).reshape(2, 3).T, np.empty((0, 2)), np.array(["a", None])],
        [rv.Key(3), rv.Vector(rv.Key(None), (-1, 2)), pa.timestamp("ms", "UTC")],
        pl.DataFrame({"a": ["x", None]}),
        Ridge(alpha=3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_fitted_values_come_back_as_they_were(path, value):
    holding(value).save(path)
    assert repr(rv.load(path, custom=CUSTOM).value_) == repr(value)


@pytest.mark.parametrize(
    "value", [object(), lambda: 0, pl.col("x"), [Centre, type("Centre", (), {})]]
)
def test_what_cannot_be_stored_is_refused_before_the_old_file_is_touched(path, value):
    before = path.read_bytes()
    with pytest.raises(ModelFileError):
        holding(value).save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_your_own_step_must_be_handed_back(path):
    with pytest.raises(ModelFileError, match=r"custom=\{'Centre'"):
        rv.load(path)


@pytest.mark.parametrize("name", ["os.system", "read", "View", "steps.step.Step", "__class__"])
def test_a_file_can_name_nothing_but_a_public_step(path, name):
    rewrite(path, lambda manifest: manifest["model"]["step"].update({"class": name}))
    with pytest.raises(ModelFileError, match="not a step"):
        rv.load(path)


def test_a_newer_file_is_refused(path):
    rewrite(path, lambda manifest: manifest.update(version=99))
    with pytest.raises(ModelFileError, match=r"version 99.*Upgrade"):
        rv.load(path)


def test_damage_anywhere_gives_an_error_or_the_same_model(path):
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            try:
                step = rv.load(path, custom=CUSTOM)
            except ModelFileError:
                refused += 1
            else:
                assert (step.means_, step.value_.tolist()) == ({"x": 2}, list(range(100)))
    assert refused > len(whole) // 7
