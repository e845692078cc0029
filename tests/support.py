"""What tests in several folders share: real data, scikit-learn's checks, and small steps."""

from importlib.metadata import distribution

import numpy as np
import pyarrow as pa
from sklearn.utils.estimator_checks import check_estimator

import rowview as rv
from rowview.schema import Dense
from rowview.schema.matrices import to_matrix
from rowview.schema.types import is_number, is_numeric
from rowview.steps.model import Model
from rowview.views.running import collect, fold


def packaged(package, name):
    """The path of a data file in an installed package, which is not imported."""
    return next(file for file in distribution(package).files if file.name == name).locate()


# scikit-learn's checks that every step is expected to fail, and why.
EXPECTED_FAILURES = {
    "check_dtype_object": "An object matrix is read as typed columns, with our own error if mixed.",
    "check_estimators_empty_data_messages": "No rows is an error in our own words.",
    "check_fit1d": "A flat array is one column, not an error.",
    "check_fit2d_predict1d": "The error names the two column types, not 'Reshape your data'.",
    "check_supervised_y_2d": "A y with one column is taken without a warning.",
}


WEIGHT_CHECKS = [
    "check_all_zero_sample_weights_error",
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
    "check_sample_weights_list",
    "check_sample_weights_not_an_array",
    "check_sample_weights_not_overwritten",
    "check_sample_weights_pandas_series",
    "check_sample_weights_shape",
]


def assert_sklearn_accepts(step, **expected_failures):
    """Run scikit-learn's estimator checks. Each further expected failure comes with its reason."""
    if not any(hasattr(leaf, "weight") for leaf in step.leaves()):
        expected_failures |= dict.fromkeys(WEIGHT_CHECKS, "It refuses sample_weight.")
    results = check_estimator(
        step,
        expected_failed_checks=EXPECTED_FAILURES | expected_failures,
        on_fail=None,
        on_skip=None,
    )
    failed = {r["check_name"]: repr(r["exception"]) for r in results if r["status"] == "failed"}
    assert not failed, "\n".join(f"{name}: {error}" for name, error in failed.items())
    assert sum(result["status"] == "passed" for result in results) > 20


class Centre(rv.Step):
    """Subtracts each column's mean, in place."""

    wants = "numbers"

    def __init__(self, columns=None):
        self.columns = columns

    def suits(self, type):
        return is_number(type)

    def adds(self, inputs):
        return [rv.Column(name, pa.float64()) for name in inputs.names]

    def learn(self, data):
        names = data.inputs.names
        sums = fold(data.view.plan, names, lambda b: np.nansum(to_matrix(b, names), axis=0), sum)
        self.means_ = dict(zip(names, sums / data.view.count(), strict=True))

    def apply(self, batch):
        return {n: Dense(batch[n].values - mean, batch[n].valid) for n, mean in self.means_.items()}


class Nearest(Model):
    """Classifies by the nearest class mean."""

    wants = "numbers"
    classifies = True

    def __init__(self, features=None, *, label="label", weight=None):
        self.features, self.label, self.weight = features, label, weight

    def suits(self, type):
        return is_numeric(type)

    def learn(self, data):
        self.learn_classes(data)
        rows = collect(data.view.plan, data.view.schema.names)
        X, keys = self._matrix(rows), self.class_keys(rows, data.label)
        weights = rows[data.weight].values if data.weight else np.ones(len(rows))
        members = (keys == np.arange(len(self.labels_))[:, None]) * weights
        self.means_ = members @ X / np.maximum(members.sum(axis=1, keepdims=True), 1e-9)

    def apply(self, batch):
        scores = -((self._matrix(batch)[:, None] - self.means_) ** 2).sum(axis=2)
        return self.classified(scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores)

    def _matrix(self, batch):
        X = to_matrix(batch, self.inputs_.names)
        return np.nan_to_num(X if isinstance(X, np.ndarray) else X.toarray()).astype(float)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class Spy(rv.Step):
    """Copies a column to "seen", and notes each batch that it is given."""

    needs_fit = False

    def __init__(self, columns, log):
        self.columns, self.log = columns, log

    def suits(self, type):
        return True

    def adds(self, inputs):
        return [inputs[self.columns].renamed("seen")]

    def apply(self, batch):
        self.log.append(len(batch))
        return {"seen": batch.arrow(self.columns)}


def local_cluster(workers):
    """Worker processes of one thread each. Every address is loopback's, so none is looked up."""
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=50,
    )
