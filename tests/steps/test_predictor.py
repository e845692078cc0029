import datetime as dt
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError, MissingInputError, ParameterError, SchemaError
from rowview.schema import Dense
from tests.support import Centre, Nearest, Spy

DATA = {"a": [0, 5, 10], "b": [1.0, 1.0, 4.0], "label": ["low", "mid", "top"]}
MATRIX = np.array([[0.0, 1], [5, 0], [9, 9]])


@pytest.fixture
def model():
    return rv.chain(Centre("a"), Centre("b"), Nearest("a")).fit(DATA)


def test_it_needs_only_the_inputs_of_its_outputs(model):
    predictor = model.predictor()
    assert predictor.input_schema.names == ["a"]
    assert predictor.output_schema.names == ["prediction", "probability", "score"]
    assert model.predictor("b")({"b": 3}) == {"b": 1.0}
    assert predictor([]) == []


def test_probabilities_are_keyed_by_class_best_first(model):
    result = model.predictor(["prediction", "probability"], top_k=2)({"a": 7.4, "other": "ignored"})
    _, mid, top = model.predict_proba({"a": [7.4], "b": [0]})[0]
    assert json.dumps(result) == json.dumps(
        {"prediction": "mid", "probability": {"mid": mid, "top": top}}
    )


def test_a_missing_key_is_not_a_null(model):
    predictor = model.predictor("a")
    assert predictor([{"a": None}, {"a": 6}]) == [{"a": None}, {"a": 1}]
    with pytest.raises(MissingInputError, match="'a' is missing"):
        predictor({"A": 1})
    with pytest.raises(SchemaError, match="'a' as int64, but here that is text"):
        predictor({"a": "2"})
    with pytest.raises(ParameterError, match="A row is a dict"):
        predictor("text")


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ([dt.date(2020, 1, 2)], "2021-03-04", 5),
        ([dt.datetime(2020, 1, 2, tzinfo=dt.UTC)], "2021-03-04T05:06:07+00:00", "soon"),
        ([["a"]], ["b", "c"], "bc"),
        (pa.array([[1]]), [1.5, 2], ["x"]),
        (MATRIX, [3.0, 4.0], [3.0]),
        (
            sp.csr_array(MATRIX),
            {"indices": [1], "values": [2.0]},
            {"indices": [2], "values": [2.0]},
        ),
    ],
)
def test_values_come_and_go_as_json(column, good, bad):
    predictor = Spy("x", []).fit({"x": column}).predictor()
    assert predictor({"x": good}) == {"seen": good}
    with pytest.raises((SchemaError, DataError)):
        predictor({"x": bad})


def test_bytes_leave_as_base64_and_broken_text_is_refused():
    assert Spy("x", []).fit({"x": [b""]}).predictor()({"x": b"\xff"}) == {"seen": "/w=="}
    with pytest.raises(SchemaError, match="'x'"):
        Spy("x", []).fit({"x": ["a"]}).predictor()({"x": "\ud800"})


def test_it_keeps_its_model_and_serves_many_threads(model):
    predictor = pickle.loads(pickle.dumps(model.predictor("prediction")))
    kept = model.predictor("prediction")
    model.fit(DATA | {"label": list("xyz")})
    with ThreadPoolExecutor(4) as pool:
        for each in (predictor, kept):
            results = pool.map(each, [{"a": a} for a in DATA["a"]] * 50)
            assert [result["prediction"] for result in results] == DATA["label"] * 50


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_it_writes_into_the_callers_arrays(form):
    model = Nearest().fit(MATRIX, [7, 8, 9])
    predictor = model.predictor(["prediction", "probability"])
    outputs = predictor.allocate(4)
    assert predictor.into({"features": form(MATRIX)}, outputs) == 3
    assert outputs["prediction"].tolist() == [7, 8, 9, 0]
    np.testing.assert_equal(outputs["probability"][:3], model.predict_proba(MATRIX))


@pytest.mark.parametrize(
    "buffer",
    [
        np.zeros((2, 3)),
        np.zeros((3, 2)),
        np.zeros(9),
        np.zeros((3, 3), "f"),
        None,
        np.broadcast_to(0.0, (3, 3)),
    ],
)
def test_a_wrong_buffer_is_refused_before_anything_is_written(buffer):
    predictor = Nearest().fit(MATRIX, [7, 8, 9]).predictor(["prediction", "probability"])
    outputs = predictor.allocate(3) | {"probability": buffer}
    with pytest.raises(SchemaError, match=r"float64 array of shape \(3, 3\)"):
        predictor.into({"features": MATRIX}, outputs)
    assert not outputs["prediction"].any()


class RunningTotal(Centre):
    def serving(self, stateful):
        seen = []

        def add(batch):
            seen.extend(batch["a"].values + 1.0)
            return {"a": Dense(np.cumsum(seen)[-len(batch) :])}

        return add if stateful else self.apply


def test_state_is_carried_only_on_request():
    step = RunningTotal("a").fit(DATA)
    stateless, stateful = step.predictor(), step.predictor(stateful=True)
    assert [stateless({"a": 5})["a"] for _ in range(2)] == [0, 0]
    assert [stateful({"a": 5})["a"] for _ in range(2)] == [6, 12]
    stateful.reset()
    assert stateful({"a": 5}) == {"a": 6}


def test_sparse_rows_are_checked_and_ready_for_json():
    predict = rv.Concat("v", output="v").fit({"v": sp.eye_array(2)}).predictor()
    row = {"indices": [1, 0], "values": [float("inf"), 2]}
    assert predict({"v": row}) == {"v": {"indices": [0, 1], "values": [2, None]}}
    for bad in ({"0": 3}, row | {"indices": [0.5, 1]}, row | {"indices": [1, 1]}):
        with pytest.raises(SchemaError, match="distinct integers"):
            predict({"v": bad})
