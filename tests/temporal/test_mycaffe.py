"""MyCaffe's folders, with the cases that its own reader gets wrong."""

from datetime import UTC, datetime

import numpy as np
import pytest

import rowview as rv
from rowview.errors import DataError
from rowview.temporal import mycaffe_roles, read_mycaffe
from tests.temporal.test_windows import arrays

SCHEMA = """<?xml version="1.0" encoding="utf-8"?>
<Schema><Data Columns="6">
 <Sync><Field Index="0" InputType="TIME">when</Field><Field Index="1" InputType="ID">shop</Field>
 </Sync>
 <Observed>
  <Numeric><Field Index="0" InputType="OBSERVED">visits</Field>
   <Field Index="0" InputType="TARGET">sales</Field></Numeric>
  <Categorical><Field Index="0" DataType="REAL">sky</Field></Categorical></Observed>
 <Known><Numeric/><Categorical><Field Index="0">offer</Field></Categorical></Known>
 <Static><Numeric><Field>area</Field><Field>rent</Field></Numeric>
  <Categorical><Field>shop</Field></Categorical></Static>
</Data><Lookups><Lookup Name="shop">
 <Item Index="1" ValidRangeStartIdx="3" ValidRangeEndIdx="5">nörth</Item>
 <Item Index="2" ValidRangeStartIdx="-1" ValidRangeEndIdx="-1">closed</Item>
 <Item Index="3">planned</Item>
 <Item Index="4" ValidRangeStartIdx="0" ValidRangeEndIdx="3">south</Item>
</Lookup></Lookups></Schema>"""


def write(folder, schema=SCHEMA):
    series, steps = np.indices((4, 6))
    code = 10 * series + steps
    files = {
        "sync": np.dstack([1_700_000_000 + 3600 * steps, series]),
        "observed_num": np.dstack([-code, code]).astype(np.float32),
        "observed_cat": 2**24 + code[..., None],
        "known_cat": steps[..., None] % 2,
        "static_num": np.arange(8, dtype=np.float32).reshape(4, 2),
        "static_cat": series[:, :1],
    }
    for name, values in files.items():
        np.save(folder / f"train_{name}.npy", values)
    (folder / "train_schema.xml").write_text(schema, "utf-8")
    return folder


def test_only_valid_steps_are_read(tmp_path):
    frame = read_mycaffe(write(tmp_path)).to_polars()
    assert frame["sales"].to_list() == [3, 4, 5, 30, 31, 32, 33]
    assert frame["sky"].to_list() == [2**24 + n for n in frame["sales"].cast(int)]
    assert frame["when"][3] == datetime.fromtimestamp(1_700_000_000, UTC)
    assert frame["shop", "shop_static_cat", "shop_name", "area", "rent"][[0, -1]].rows() == [
        (0, 0, "nörth", 0, 1),
        (3, 3, "south", 6, 7),
    ]


def test_its_roles_give_every_window(tmp_path):
    step = rv.Windows(**mycaffe_roles(write(tmp_path)), history=2, horizon=1, scale=None)
    found = arrays(step.fit_transform(read_mycaffe(tmp_path)))
    assert found["target"].ravel().tolist() == [5, 32, 33]
    assert found["historical_numeric"][0].tolist() == [[-3], [-4]]
    assert found["historical_categorical"][0].tolist() == [[1, 2], [2, 1]]
    assert found["static_numeric"].tolist() == [[0, 1], [6, 7], [6, 7]]
    write(tmp_path, SCHEMA.replace('"TARGET"', '"OBSERVED,TARGET"'))
    assert mycaffe_roles(tmp_path)["observed"] == ["visits", "sales", "sky"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('EndIdx="5"', 'EndIdx="6"', "'nörth' the steps 3 to 6, of 6"),
        ('EndIdx="5"', 'EndIdx="x"', "not whole steps"),
        ("<Field>rent</Field>", "", r"static_num.npy holds float32 shaped \(4, 2\)"),
        ('<Item Index="3">planned</Item>', "", "3 items in its first lookup, for 4 series"),
        ("</Schema>", "", "Cannot read"),
        ("Sync>", "Other>", "two fields under Data/Sync"),
    ],
)
def test_a_schema_that_does_not_fit_is_refused(tmp_path, old, new, message):
    with pytest.raises(DataError, match=message):
        read_mycaffe(write(tmp_path, SCHEMA.replace(old, new)))


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    view, path = read_mycaffe(write(tmp_path)), tmp_path / "train_observed_num.npy"
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(DataError, match="has changed"):
        view.to_polars()
    with pytest.raises(DataError, match=r"Cannot read .*observed_num"):
        read_mycaffe(tmp_path)


def test_a_damaged_header_and_times_in_another_unit_are_refused(tmp_path):
    path = write(tmp_path) / "train_sync.npy"
    np.save(path, np.load(path) * 1000)
    with pytest.raises(DataError, match="not Unix seconds"):
        read_mycaffe(tmp_path).to_polars()
    path.write_bytes(path.read_bytes().replace(b"}", b"(", 1))
    with pytest.raises(DataError, match=r"Cannot read .*sync"):
        read_mycaffe(tmp_path)
