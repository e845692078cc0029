"""Files of format version 1 open, whole, and give what they gave when they were written.

`python tests/steps/test_format_1.py` writes the files that are missing. Never rewrite one: if a
step's saved attributes must change, raise the format version and migrate.
"""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import rowview as rv
from rowview.testing.comparing import assert_same_rows

FOLDER = Path(__file__).with_name("format_1")
I = np.arange(40)  # noqa: E741
ROWS = rv.view(
    {
        "text": [f"w{i % 7} é{i % 3} w{i % 5}" for i in I],
        "tokens": [[f"t{i % 4}", f"t{i % 3}"] for i in I],
        "tags": [["a", "ab"[i % 2]] for i in I],
        "shop": [f"s{i % 2}" for i in I],
        "day": I // 2,
        "x": np.sin(I),
        "label": I % 3 == 0,
    }
)
FIT = {"random_state": 0, "max_iter": 2}
SERIES = {"series": "shop", "time": "day"}


def steps():
    windows = rv.Windows("x", **SERIES, history=3, horizon=2)
    neural = FIT | {"hidden_layer_sizes": (3,)}
    return {
        "ngrams": rv.NGrams("text", ngram_range=(1, 2), weighting="tfidf"),
        "hashed": rv.NGrams("text", ngram_range=(1, 2), weighting="idf", hash_bits=6),
        "lda": rv.chain(rv.NGrams("text"), rv.LDA("ngrams", n_components=2, **FIT)),
        "fm": rv.FMClassifier(["shop", "tokens", "x"], **FIT),
        "ffm": rv.FFMRegressor(["shop", "day"], label="x", **FIT),
        "ratings": rv.MatrixFactorization("shop", "day", label="x", n_components=2, **FIT),
        "implicit": rv.MatrixFactorization("shop", "day", implicit=True, n_components=2, **FIT),
        "learner": rv.Learner(Ridge(), "day", label="x"),
        "columns": rv.chain(
            rv.Lookup("shop", {"shop": ["s0"], "size": [2.0]}),
            rv.Impute("size"),
            rv.Scale("x"),
            rv.Bin("day"),
            rv.Hash("text", hash_bits=5),
            rv.ToKey("tokens"),
            rv.FromKey("tokens", output="raw"),
            rv.OneHot("shop"),
            rv.Cast("size"),
            rv.Concat(["size", "x", "shop"]),
        ),
        "lags": rv.Lags("x", **SERIES, lags=[1], horizon=1),
        "forecaster": rv.chain(windows, rv.neural.Forecaster(**neural)),
        "classifier": rv.neural.Classifier(["x"], **neural),
        "tagger": rv.neural.Tagger("tokens", label="tags", **neural),
    }


@pytest.mark.parametrize("name", steps())
def test_a_saved_model_gives_what_it_gave(name):
    found = rv.load(FOLDER / f"{name}.rv").transform(ROWS).to_arrow()
    assert_same_rows(found, rv.read(FOLDER / f"{name}.arrow").to_arrow(), 1e-3)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, step in steps().items():
        if not (FOLDER / f"{name}.rv").exists():
            step.fit(ROWS).transform(ROWS).write(FOLDER / f"{name}.arrow")
            step.save(FOLDER / f"{name}.rv")
