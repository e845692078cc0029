import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError, SkippedRowsWarning, TooLargeError
from rowview.neural import Classifier, Regressor, inputs
from tests.neural.planted import QUICK, SMALL, error, labelled, xor
from tests.support import assert_sklearn_accepts


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": "logistic"},
        {"hidden_layer_sizes": [16, 8], "activation": ["tanh", "logistic"], "direct": True},
    ],
)
def test_hidden_layers_learn_xor(options):
    assert error(Classifier(**SMALL | options, max_iter=8), xor(), xor(seed=1)) < 0.1


@pytest.mark.parametrize("options", [{"hidden_layer_sizes": []}, {"activation": "identity"}])
def test_a_linear_network_cannot(options):
    assert error(Classifier(**SMALL | options, max_iter=4), xor(), xor(seed=1)) > 0.3


def test_the_defaults_cope_with_unscaled_numbers_categories_and_nulls():
    random = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"price": random.normal(30_000, 50, 600), "shop": random.choice(["a", "b"], 600)}
    ).with_columns(label=(pl.col("price") > 30_000) ^ (pl.col("shop") == "a"), constant=0.1)
    model = Classifier(random_state=0, max_iter=12).fit(rows[:500])
    assert model.score(rows[500:]) > 0.93
    odd = pl.DataFrame({"price": [None, 30_000.0], "shop": ["new", None], "constant": [1e9, None]})
    assert np.isfinite(model.predict_proba(odd)).all()


def test_numbers_can_be_categories():
    ids = np.random.default_rng(0).integers(0, 40, 600)
    rows = pl.DataFrame({"id": ids, "label": ids * 7 % 3})
    options = SMALL | {"max_iter": 3, "head": "logistic"}
    assert error(Classifier(categorical=["id"], **options), rows, rows) == 0
    assert error(Classifier(**options), rows, rows) > 0.4


@pytest.mark.parametrize("large_table", [1 << 22, 10])
def test_sparse_input_and_a_slot_that_training_never_saw(large_table, monkeypatch):
    monkeypatch.setattr(inputs, "_LARGE_TABLE", large_table)
    pairs = np.random.default_rng(0).integers(0, 4, (400, 2))
    x = sp.csr_array(
        (np.ones(800), (np.arange(800) // 2, np.add(pairs, [0, 4]).ravel())), (400, 100)
    )
    y = pairs.sum(axis=1) % 2
    model = Classifier(**SMALL, max_iter=8, max_grad_norm=1).fit(x, y)
    assert model.score(x, y) == 1
    dense = x.toarray()
    dense[:, 99] = 5
    np.testing.assert_allclose(model.predict_proba(dense), model.predict_proba(x), atol=1e-6)


def test_a_sequence_is_classified_by_its_order():
    train, test = labelled(lambda tokens: tokens[-3] == "a", letters="ab")
    assert error(Classifier(**SMALL, max_iter=12), train, test) < 0.05
    assert error(Classifier(**SMALL, max_iter=4, cell=None), train, test) > 0.15


def test_priors_give_scaled_likelihoods():
    rows = xor().with_columns(label=pl.col("x").arr.get(0) > 0.6)
    scored = Classifier(**SMALL, max_iter=1, priors=True).fit_transform(rv.view(rows))
    ratio = np.exp(scored.to_numpy("scaled_log_likelihood")[:, 1])
    np.testing.assert_allclose(ratio * rows["label"].mean(), scored.to_numpy("probability"), 1e-4)


def test_weights_count():
    rows = pl.DataFrame({"x": 1.0, "label": [0, 1] * 100, "w": [1.0, 4.0] * 100})
    model = Classifier("x", weight="w", **SMALL, max_iter=15).fit(rows)
    assert model.predict_proba(rows)[0, 1] == pytest.approx(0.8, abs=0.03)


def test_evaluation_agrees_with_the_probabilities():
    model, test = Classifier(**SMALL, max_iter=1).fit(xor()), xor(seed=1)
    chances = model.predict_proba(test)[np.arange(400), (test["label"] == "same").cast(int)]
    odd = test[:2].with_columns(label=pl.Series([None, "never seen"]))
    found = model.evaluate(pl.concat([test, odd]))
    assert (found.rows, found.skipped, found.outputs) == (401, 1, 400)
    assert found.error_rate == pytest.approx(((chances < 0.5).sum() + 1) / 401)
    assert found.perplexity == pytest.approx(np.exp(-np.log(chances).mean()), rel=1e-5)


def test_regression_gives_the_label_in_its_own_units_and_shape():
    x = xor()["x"].to_numpy()
    product = 5000 + 100 * x[:, 0] * x[:, 1]
    assert Regressor(**SMALL, max_iter=8).fit(x, product).score(x, product) > 0.95
    rows = pl.DataFrame({"x": x, "label": np.column_stack([product, np.abs(x[:, 0]) / 1000])})
    model = Regressor(**SMALL, max_iter=8).fit(rows)
    assert model.predict(rows).shape == (400, 2)
    assert model.score(rows) > 0.95


def test_a_list_of_numbers_is_predicted_step_by_step():
    random = np.random.default_rng(0)
    steps = [random.normal(size=random.integers(1, 6)) for _ in range(200)]
    rows = pl.DataFrame({"x": [*map(list, steps)], "label": [list(s.cumsum()) for s in steps]})
    assert Regressor(**SMALL, max_iter=8).fit(rows).score(rows) > 0.9
    assert Regressor(**SMALL, max_iter=3, cell=None).fit(rows).score(rows) < 0.6


def test_early_stopping_keeps_the_best_pass():
    random = np.random.default_rng(0)
    noise = [(random.normal(size=(100, 20)), random.integers(0, 2, 100)) for _ in range(2)]
    model = Classifier(random_state=0, n_iter_no_change=3).fit(*noise[0], validation=noise[1])
    losses = model.history_["validation_loss"]
    assert model.n_iter_ == losses.arg_min() + 1 < len(losses) < 20
    assert model.evaluate(*noise[1]).cross_entropy == pytest.approx(losses.min(), rel=1e-5)


def test_the_automatic_hold_out_reaches_the_final_model():
    ids = np.repeat(np.arange(150), 2)
    rows = pl.DataFrame({"id": ids.astype(str), "label": ids % 2})
    model = Classifier(random_state=0, validation_fraction=0.5, learning_rate=0.02, max_iter=5)
    assert error(model, rows, rows) < 0.05  # without its held-out ids, it would be near 0.125
    assert model.history_["validation_loss"].null_count() == 0


def test_sorted_rows_are_shuffled():
    rows = xor(2000).sort("label")
    with rv.using(batch_rows=100):
        assert error(Classifier(**SMALL, max_iter=2), rows, xor(seed=1)) < 0.1


def test_a_warm_start_goes_on():
    model = Classifier(**SMALL, max_iter=2, warm_start=True).fit(xor())
    before = model.history_["training_loss"][-1]
    assert model.fit(xor()).history_["training_loss"][0] < before
    with pytest.raises(ParameterError, match="cannot change the network's shape"):
        model.set_params(hidden_layer_sizes=[3]).fit(xor())
    assert model.score(xor()) > 0.8


def test_rows_without_a_label_are_reported():
    rows = xor(50).with_columns(pl.when(pl.int_range(50) >= 3).then("label"))
    with pytest.warns(SkippedRowsWarning, match="3 rows"):
        assert Classifier(**SMALL, max_iter=1).fit(rows).n_skipped_ == 3


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"hidden_layer_sizes": [0]}, ParameterError, "positive integers"),
        ({"activation": ["relu"]}, ParameterError, "one a layer"),
        ({"recurrent_layers": [2]}, ParameterError, "from 0 to 1"),
        ({"gate_biases": 1}, ParameterError, "three numbers"),
        ({"head": "crf"}, ParameterError, "'softmax', 'logistic'"),
        ({"bidirectional": True}, SchemaError, "needs a column of lists"),
        ({"categorical": ["x"]}, SchemaError, "A category is one value"),
        ({"embedding_size": {"y": 3}}, SchemaError, "no column 'y'"),
        ({"hidden_layer_sizes": [10**6, 10**6]}, TooLargeError, "needs 24,000,1"),
        ({"learning_rate": 1e30}, DataError, "diverged"),
    ],
)
def test_bad_settings_are_explained(options, kind, message):
    with pytest.raises(kind, match=message):
        Classifier(**QUICK | options).fit(xor(50))


def test_infinity_is_refused():
    with pytest.raises(DataError, match="'x' holds infinity"):
        Classifier().fit(pl.DataFrame({"x": [1.0, np.inf], "label": [0, 1]}))
    with pytest.raises(DataError, match="too large"):
        Regressor(max_iter=1).fit([[0.0], [4.0]], [0, 1]).predict([[1e38]])


@pytest.mark.parametrize("kind", [Classifier, Regressor])
def test_scikit_learn_accepts_it(kind):
    repeated = "A repeated row changes the minibatches, and a weight does not."
    assert_sklearn_accepts(
        kind(**SMALL, max_iter=5),
        check_sample_weight_equivalence_on_dense_data=repeated,
        check_sample_weight_equivalence_on_sparse_data=repeated,
        check_methods_subset_invariance="torch's float32 rounding depends on the batch's size.",
    )
