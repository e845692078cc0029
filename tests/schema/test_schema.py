import pyarrow as pa
import pytest

import rowview as rv
from rowview.errors import ParameterError, SchemaError
from rowview.schema import TEXT

SCHEMA = rv.Schema(
    [
        rv.Column("price", pa.float32()),
        rv.Column("name", TEXT),
        rv.Column("label", rv.Key(2), list_keys=lambda: pa.array(["no", "yes"], TEXT)),
        rv.Column("words", rv.Vector(pa.float32(), (9,), sparse=True)),
    ]
)


@pytest.mark.parametrize(
    "types",
    [
        ["price", "name"],
        {"price": float, "name": str, "label": rv.Key, "words": rv.Vector(float, None)},
        {"price": pa.float32(), "name": pa.string(), "label": rv.Key(2)},
        {"words": rv.Vector(pa.float32(), 9, sparse=True)},
    ],
)
def test_a_schema_that_is_as_expected_is_returned(types):
    assert SCHEMA.expect(types, key_values={"label": str}) is SCHEMA


def test_every_mismatch_is_reported_at_once():
    types = {"prise": float, "name": int, "label": rv.Key(3), "words": rv.Vector(float, (9, 2))}
    with pytest.raises(SchemaError) as caught:
        SCHEMA.expect(types, key_values={"label": int, "price": str})
    assert str(caught.value).split("\n  ")[1:] == [
        "There is no column 'prise'. Did you mean 'price'?",
        "'name' is text, not int.",
        "'label' is key<2>, not key<3>.",
        "'label' has keys for text, not keys for int.",
        "'words' is sparse vector<float32, 9>, not vector<float, 9 x 2>.",
        "'price' has no key values, not keys for str.",
    ]


def test_what_is_not_a_type_is_refused():
    with pytest.raises(ParameterError, match="not 'float32'"):
        SCHEMA.expect({"price": "float32"})
