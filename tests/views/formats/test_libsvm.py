import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import rowview as rv
from rowview.errors import DataError, SchemaError

X = sp.random_array((200, 30), density=0.1, format="csr", rng=0)
Y, QUERIES = np.arange(200) % 3 - 1, np.arange(200) // 10


@pytest.mark.parametrize("zero_based", [True, False])
def test_libsvm_agrees_with_scikit_learn_both_ways(tmp_path, small_blocks, zero_based):
    path = str(tmp_path / "a.svm")
    dump_svmlight_file(X, Y, path, zero_based=zero_based, query_id=QUERIES, comment="a: b")
    rows = pickle.loads(pickle.dumps(rv.read(path, zero_based=zero_based)))
    expected = load_svmlight_file(path, zero_based=zero_based)[0]
    assert (rows.to_scipy("features") != expected).nnz == 0
    assert list(rows.rows(["label", "qid"])) == list(zip(Y, QUERIES, strict=True))

    rv.view({"qid": QUERIES, "x": X, "label": Y}).write(path, zero_based=zero_based)
    matrix, labels, queries = load_svmlight_file(path, zero_based=zero_based, query_id=True)
    assert (matrix != X).nnz == 0
    assert (labels.tolist(), queries.tolist()) == (Y.tolist(), QUERIES.tolist())


def test_libsvm_as_people_save_it(read):
    rows = read("\ufeff+1 1:.5\t3:1e2  # note\r\n\r\n-1\r\n 1.0 2:-1 ", "a.SVM")
    assert rows.to_numpy("label").tolist() == [1, -1, 1]
    assert rows.to_numpy("features").tolist() == [[0, 0.5, 0, 100], [0] * 4, [0, 0, -1, 0]]


def test_libffm_gives_a_column_for_each_field(read, tmp_path):
    rows = read("1 2:3:0.5 0:1:1 2:0:2\n0 0:0:1\n", "a.ffm")
    assert rows.schema.names == ["label", "field_0", "field_2"]
    assert rows.to_numpy("field_0").tolist() == [[0, 1], [1, 0]]
    assert rows.to_numpy("field_2").tolist() == [[2, 0, 0, 0.5], [0] * 4]
    rows.write(path := tmp_path / "b.ffm")
    assert path.read_text() == "1 0:1:1 2:0:2 2:3:0.5\n0 0:0:1\n"
    assert rv.read(path, n_features=9, n_fields=4).to_numpy("field_3").shape == (2, 9)


def test_columns_are_written_side_by_side(tmp_path):
    rows = rv.view({"y": [True, False], "n": [2**60, 0], "v": np.eye(2), "note": ["a", "b"]})
    expected = {"a.ffm": f"1 0:0:{2**60} 1:1:1\n0 1:2:1\n", "a.svm": f"1 0:{2**60} 1:1\n0 2:1\n"}
    for name, text in expected.items():
        rows.write(tmp_path / name, label="y", features=["n", "v"])
        assert (tmp_path / name).read_text() == text
    with pytest.raises(SchemaError, match="'note'"):
        rows.write(tmp_path / "a.svm", label="y")
    with pytest.raises(DataError, match="null"):
        rv.view({"label": [1, None], "x": [1, 2]}).write(tmp_path / "a.svm")


def test_a_huge_index_allocates_nothing(read):
    rows = read("1 9999:2147483646:1\n", "a.ffm")
    assert rows.schema["field_9999"].type.size == 2**31 - 1
    assert rows.to_arrow().nbytes < 100


@pytest.mark.parametrize(
    ("name", "line", "options", "cause"),
    [
        *(
            ("a.svm", f"1 {item}", {}, "is not index:value")
            for item in ("3", "3:", ":1", "-3:1", "3: 1", "2147483647:1", "9" * 30 + ":1")
        ),
        ("a.svm", "1 3:1,5", {}, "the value '1,5' is not a number"),
        ("a.svm", "1 0:3:1", {}, "the value '3:1' is not a number"),
        ("a.svm", "3:1", {}, "the label '3:1' is not one number"),
        ("a.svm", "1,2 3:1", {}, "the label '1,2' is not one number"),
        ("a.svm", "1 0:1", {"zero_based": False}, "zero_based"),
        ("a.svm", "1 5:1", {"n_features": 5}, "index 5 is beyond n_features"),
        ("a.svm", "0.5", {"n_features": 5}, "'label': float"),
        ("a.svm", "1 qid:2", {"n_features": 5}, "'qid': int"),
        ("a.ffm", "1 3:1", {}, "is not field:index:value"),
        ("a.ffm", "1 2000000000:3:1", {}, "field 2000000000 is too large"),
        ("a.ffm", "1 2:3:1", {"n_fields": 2}, "field 2 is beyond n_fields"),
    ],
)
def test_a_bad_line_is_named(read, small_blocks, name, line, options, cause):
    with pytest.raises(DataError, match=f"line 102: .*{cause}"):
        read("1\n" * 100 + f"\n{line}\n1\n", name, **options).to_arrow()
