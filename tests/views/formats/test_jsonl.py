import pickle
from datetime import date

import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError


def test_values_keep_their_meaning(read):
    rows = read(
        '\ufeff{"id": 18446744073709551615, "x": 1, "zip": "01234", "day": "2024-01-31"}\r\n \r\n'
        '{"x": 2.5, "id": 1, "tags": ["2024-01-31"], "at": {"n": 9007199254740993}}',
        "a.JSONL",
    )
    assert rows.schema.names == ["id", "x", "zip", "day", "tags", "at"]
    assert list(pickle.loads(pickle.dumps(rows)).rows()) == [
        (2**64 - 1, 1.0, "01234", date(2024, 1, 31), None, None),
        (1, 2.5, None, None, ["2024-01-31"], {"n": 2**53 + 1}),
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"x": "1"}', "changed from number to string"),
        ('{"x": 9007199254740993}', "would round"),
        ('{"x": 9007199254740993.0}', "would round"),
        ('{"x": NaN}', "write null"),
        ('{"x": 1', "one whole object"),
        ('{"x": 1} {"x": 2}', "one whole object"),
        ('{"x": 1, "x": 2}', "twice"),
        ("null", "one whole object"),
        ('{"y": ' + "[" * 100_000 + "]" * 100_000 + "}", "one whole object"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named(read, line, cause):
    with pytest.raises(DataError, match=f"line 3: .*{cause}"):
        read('{"x": 0.5}\n\n' + line + '\n{"x": 1}\n', "a.jsonl")


@pytest.mark.parametrize(
    ("line", "cause", "types", "last"),
    [('{"x": 1.5}', "1.5", {"x": float}, (1.5,)), ('{"y": "a"}', "'y'", {"y": str}, (None, "a"))],
)
def test_a_late_misfit_is_named(read, small_blocks, line, cause, types, last):
    content = '{"x": 1}\n' * 100 + line
    with pytest.raises(DataError, match=f"line 101: .*{cause}.*types="):
        read(content, "a.jsonl").to_arrow()
    assert list(read(content, "a.jsonl", types=types).rows())[-1] == last


def test_what_is_written_reads_back(tmp_path):
    columns = {"text": ['a\n"é', ""], "n": [2**60 + 1, None], "day": [date(2024, 1, 31), None]}
    rows = rv.view(columns | {"list": [[0.5], []], "sparse": sp.eye_array(2, 9, format="csr")})
    rows.write(path := tmp_path / "a.jsonl")
    assert rv.read(path, types={"sparse": rows.schema["sparse"].type}).to_arrow() == rows.to_arrow()
    with pytest.raises(DataError, match="infinity"):
        rv.view({"x": [float("inf")]}).write(path)
