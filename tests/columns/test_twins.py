"""Each column step agrees with its scikit-learn twin."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import preprocessing as sk
from sklearn.impute import SimpleImputer

import rowview as rv
from tests.support import assert_sklearn_accepts

RNG = np.random.default_rng(0)
NUMBERS = np.column_stack(
    [
        RNG.lognormal(size=500),
        1e7 + RNG.normal(size=500),
        RNG.integers(0, 9, 500),
        np.full(500, 0.1),
    ]
)
GAPPY = np.where(RNG.random(NUMBERS.shape) < 0.1, np.nan, NUMBERS)
SPARSE = sp.random_array(
    (500, 6), density=0.2, format="csr", rng=0, data_sampler=RNG.standard_normal
)
WORDS = RNG.choice(["b", "a", "é", ""], (500, 2)).astype(object)
WORDS[-1] = "unseen"
CODES = RNG.integers(-3, 3, (500, 2)) * [1, 100]
ORDINAL = sk.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
BINS = {"n_bins": 5, "encode": "ordinal", "quantile_method": "linear"}

TWINS = [
    (rv.Scale(), sk.StandardScaler(), GAPPY),
    (rv.Scale(method="minmax"), sk.MinMaxScaler(), GAPPY),
    (rv.Scale(method="robust"), sk.RobustScaler(), GAPPY),
    (rv.Scale(), sk.StandardScaler(with_mean=False), SPARSE),
    (rv.Scale(method="minmax"), sk.MaxAbsScaler(), SPARSE),
    (rv.Impute(add_indicator=False), SimpleImputer(), GAPPY),
    (
        rv.Impute(strategy="median", add_indicator=True),
        SimpleImputer(strategy="median", add_indicator=True),
        GAPPY,
    ),
    (rv.Impute(strategy="most_frequent"), SimpleImputer(strategy="most_frequent"), GAPPY),
    (
        rv.Impute(strategy="constant", fill_value=-1),
        SimpleImputer(strategy="constant", fill_value=-1),
        GAPPY,
    ),
    (rv.Bin(), sk.KBinsDiscretizer(**BINS), NUMBERS[:, :2]),
    (
        rv.Bin(strategy="uniform"),
        sk.KBinsDiscretizer(**BINS, strategy="uniform"),
        NUMBERS[:, :3],
    ),
    (rv.Bin(n_bins=50), sk.KBinsDiscretizer(**BINS | {"n_bins": 50}), NUMBERS[:, :2]),
    (rv.ToKey(), ORDINAL, WORDS),
    (rv.ToKey(), ORDINAL, CODES),
    (rv.OneHot(), sk.OneHotEncoder(handle_unknown="ignore"), WORDS),
    (rv.OneHot(sparse_output=False), sk.OneHotEncoder(sparse_output=False), CODES),
    (rv.Map("x", np.log1p), sk.FunctionTransformer(np.log1p), NUMBERS),
]


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.mark.parametrize(("step", "twin", "X"), TWINS, ids=[str(step) for step, *_ in TWINS])
@pytest.mark.parametrize("memory", [10**9, 3000], ids=["in memory", "spilled"])
def test_a_step_equals_its_twin(step, twin, X, memory):
    expected = dense(twin.fit(X[:400]).transform(X))
    forms = (
        [X] if sp.issparse(X) or isinstance(step, rv.Map) else [X, pd.DataFrame(X).add_prefix("x")]
    )
    for form in forms:
        with rv.using(batch_rows=150, memory=memory):
            found = step.fit(form[:400]).transform(form)
        np.testing.assert_allclose(dense(found), expected, atol=1e-6)
    if isinstance(step, rv.OneHot):
        assert step.get_feature_names_out().tolist() == twin.get_feature_names_out().tolist()


def test_rows_in_lists_are_a_matrix_too():
    rows = [["a", 1], ["b", 1], ["a", 2]]
    np.testing.assert_equal(
        dense(rv.OneHot().fit_transform(rows)), dense(sk.OneHotEncoder().fit_transform(rows))
    )


def test_weights_are_never_ignored():
    with pytest.raises(rv.errors.ParameterError, match="cannot weigh rows"):
        rv.Scale().fit(NUMBERS, sample_weight=np.ones(500))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", [rv.Scale(), rv.Impute(), rv.Bin(), rv.OneHot()], ids=str)
def test_scikit_learn_accepts_it(step):
    assert_sklearn_accepts(step)
