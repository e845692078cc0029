import gzip

import numpy as np
import pytest

import rowview as rv
from rowview.errors import DataError, ParameterError

SEQUENCES = """|# a file of two sequences
7 |word 12:1 |x 0.5 -1 |# a comment |# and more |tag 0 1
7\t|x 2. 1e-006\t|word 3:1 1:-2.5

|word
2|tag 1 0
"""
DECLARED = {"x": {"dim": 2, "format": "dense"}, "s": {"dim": 5, "format": "sparse"}}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "a.ctf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return rv.read(tmp_path / "a.ctf", **options)

    return read


@pytest.mark.parametrize(
    "saved", [SEQUENCES, SEQUENCES.rstrip(), "\ufeff" + SEQUENCES.replace("\n", "\r\n")]
)
def test_a_row_is_a_sequence_whose_streams_may_differ_in_length(read, saved):
    words = [([12], [1]), ([3, 1], [1, -2.5]), ([], [])]
    assert read(saved).to_arrow().to_pydict() == {
        "sequence_id": [7, 2],
        "word": [[{"indices": indices, "values": values} for indices, values in words], []],
        "x": [[[0.5, -1], [2, np.float32(1e-6)]], []],
        "tag": [[[0, 1]], [[1, 0]]],
    }


def test_without_ids_a_row_is_a_line_and_a_missing_stream_is_null(read):
    rows = read("|x 1 2 |s 4:3\n|s 0:1\n5 |x 3 4\n")
    assert [str(column.type) for column in rows.schema] == [
        "vector<float32, 2>",
        "sparse vector<float32, 5>",
    ]
    assert rows.to_arrow()["x"].to_pylist() == [[1, 2], None, [3, 4]]
    assert rows.to_scipy("s").toarray().tolist() == [[0, 0, 0, 0, 3], [1, 0, 0, 0, 0], [0] * 5]
    assert read(SEQUENCES, skip_sequence_ids=True).count() == 4


def test_declared_streams_are_renamed_padded_and_read_as_categories(read):
    streams = {
        "token": {"alias": "w", "format": "category"},
        "tag": {"format": "category"},
        "x": {"dim": 3},
    }
    rows = read("1 |w 4:1 |tag 0 1 |x 5 |other ???\n|w 0:1 |tag 1 0\n", streams=streams)
    with pytest.warns(UserWarning, match="padded"):
        assert list(rows.rows()) == [(1, [4, 0], [1, 0], [[5, 0, 0]])]


def test_sequences_that_cross_blocks_stay_whole(tmp_path):
    lengths = [1, 300_000, 2, 150_000, 3]
    text = "".join(f"{id} |x {id}{' ' * 20}\n" * length for id, length in enumerate(lengths))
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode(), 1))
    with rv.using(batch_rows=2):
        rows = rv.read(
            tmp_path / "a.txt.gz", format="ctf", streams={"x": {"dim": 1, "format": "dense"}}
        ).to_polars()
    assert rows["x"].list.len().to_list() == lengths
    assert rows["x"].list.last().to_list() == [[id] for id in range(5)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 |x 2,0 1", "'2,0' is not a number"),
        ("1 |x 2.0f 1", "'2.0f' is not a number"),
        ("1 |x 1e39 1", "float32"),
        ("1 |x nan 1", "'nan' is not a number"),
        ("1 |x 1 2 3", "expected 2 values, not 3"),
        ("1 |x 1 2 |x 1 2", "appears twice"),
        ("1 |s 5:1", "index 5 is not below 5"),
        ("1 |s -2:1", "expected index:value"),
        ("1 |s 2::2", "':2' is not a number"),
        ("1 |s 2", "expected index:value"),
        ("1 | x 1 2", "a name right after"),
        ("1 |", "a name right after"),
        ("x 1 2", "an id or"),
        ("9" * 30 + " |x 1 2", "an id or"),
    ],
)
def test_a_malformed_line_is_named(read, line, message):
    with pytest.raises(DataError, match=f"a.ctf, line 3: .*{message}"):
        read(f"1 |x 1 2\n\n{line}\n2 |s 1:1\n", streams=DECLARED).to_arrow()


def test_sizes_from_the_file_allocate_nothing(read):
    assert read("|s 2000000000:1\n").to_scipy("s").shape == (1, 2_000_000_001)
    with pytest.raises(DataError, match="line 2: the index 9000000000 is not below"):
        read("|s 1:1\n|s 9000000000:1\n")
    with pytest.raises(DataError, match=r"line 1: .*expected 3 values, not 1\. To pad"):
        read("|x 1\n|x 1 2 3\n").to_arrow()


def test_other_mistakes_are_explained(read, tmp_path):
    with pytest.raises(DataError, match="is empty"):
        read("")
    with pytest.raises(DataError, match="not UTF-8"):
        read(SEQUENCES.encode("utf-16"))
    with pytest.raises(DataError, match=r"no \|y"):
        read(SEQUENCES, streams={"y": {}})
    with pytest.raises(DataError, match=r"line 2: .*exactly one value"):
        read(SEQUENCES, streams={"x": {"format": "category"}}).to_arrow()
    with pytest.raises(ParameterError, match="takes a dict"):
        read(SEQUENCES, streams={"x": 2})
    with pytest.raises(ParameterError, match="not written"):
        read(SEQUENCES).write(tmp_path / "b.ctf")
