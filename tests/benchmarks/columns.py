"""The column steps beside their scikit-learn twins: fit and transform on a million rows."""

import numpy as np
import polars as pl
from harness import main, race
from sklearn import preprocessing as sk
from sklearn.feature_extraction import FeatureHasher
from sklearn.impute import SimpleImputer

import rowview as rv

ROWS = 1_000_000


def beside(title, step, twin, frame):
    """Each library gets the container that it is fastest on."""
    theirs = frame.to_pandas() if frame.dtypes[0] == pl.String else frame.to_numpy()
    race(
        title,
        {
            "rowview": lambda: step.fit_transform(frame),
            "scikit-learn": lambda: twin.fit_transform(theirs),
        },
    )


def numbers(_):
    rng = np.random.default_rng(0)
    whole = pl.DataFrame(rng.lognormal(size=(ROWS, 8)))
    gappy = whole.select(pl.when(pl.all() > 0.3).then(pl.all()))
    beside("Scale, standard", rv.Scale(), sk.StandardScaler(), whole)
    beside("Scale, min-max", rv.Scale(method="minmax"), sk.MinMaxScaler(), whole)
    beside("Scale, robust", rv.Scale(method="robust"), sk.RobustScaler(), whole)
    beside("Impute, mean", rv.Impute(), SimpleImputer(), gappy)
    beside("Impute, median", rv.Impute(strategy="median"), SimpleImputer(strategy="median"), gappy)
    exact = sk.KBinsDiscretizer(16, encode="ordinal", subsample=None, quantile_method="linear")
    beside("Bin", rv.Bin(n_bins=16), exact, whole)


def categories(data):
    flights = pl.read_parquet(
        data / "cat_nycflights13.parquet", columns=["carrier", "tailnum", "origin", "dest"]
    )
    frame = flights.drop_nulls().sample(ROWS, with_replacement=True, seed=0)
    beside("ToKey", rv.ToKey(), sk.OrdinalEncoder(), frame)
    beside("OneHot", rv.OneHot(), sk.OneHotEncoder(), frame)
    hashed, rows = rv.chain(rv.Hash(), rv.OneHot()), frame.rows()
    twin = FeatureHasher(input_type="string", alternate_sign=False)
    race(
        "Hash and OneHot",
        {
            "rowview": lambda: hashed.fit_transform(frame),
            "scikit-learn": lambda: twin.transform(rows),
        },
    )


if __name__ == "__main__":
    main(numbers, categories)
