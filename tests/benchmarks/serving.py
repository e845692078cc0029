"""One row at a time: beside scikit-learn's pipeline, and for every step."""

import time

import numpy as np
import polars as pl
from harness import main
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import rowview as rv

CALLS = 2000


def microseconds(functions, rows):
    """The median and the 99th percentile of each function's calls. They take turns at each row."""
    times = np.empty((len(functions), CALLS))
    for call in range(CALLS):
        for i, function in enumerate(functions):
            row, start = rows[call % len(rows)], time.perf_counter()
            function(row)
            times[i, call] = time.perf_counter() - start
    return np.percentile(times * 1e6, [50, 99], axis=1).T


def text(data):
    posts = pl.read_parquet(data / "text_20newsgroups.parquet").sample(6000, seed=0)
    questions = pl.read_parquet(data / "text_banking77.parquet").sample(6000, seed=0)
    for title, frame in {"a question": questions, "a post": posts}.items():
        frame = frame.select("text", label=pl.col("label").rank("dense") % 2 == 0)
        words = rv.NGrams("text", ngram_range=(1, 2), weighting="tfidf")
        ours = rv.chain(words, rv.FMClassifier("ngrams")).fit(frame.head(5000)).predictor()
        theirs = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression())
        theirs.fit(frame["text"].head(5000), frame["label"].head(5000))
        contestants = [ours, lambda row, theirs=theirs: theirs.predict_proba([row["text"]])]
        (median, tail), (peer, peer_tail) = microseconds(contestants, frame.tail(1000).to_dicts())
        print(
            f"{title}: rowview {median:.0f} and {tail:.0f} µs; "
            f"scikit-learn {peer:.0f} and {peer_tail:.0f} µs ({peer / median:.1f}x)"
        )


def steps(data):
    flights = pl.read_parquet(data / "cat_nycflights13.parquet").drop_nulls().sample(5000, seed=0)
    questions = pl.read_parquet(data / "text_banking77.parquet")["text"].sample(5000, seed=0)
    frame = flights.with_columns(text=questions, label=pl.col("arr_delay") > 15)
    fields, numbers = ["carrier", "origin", "dest", "distance"], ["distance", "hour"]
    side = frame.group_by("dest").agg(pl.col("air_time").mean().alias("usual"))
    every = [
        rv.NGrams("text", ngram_range=(1, 2), weighting="tfidf"),
        rv.LDA("text", n_components=20),
        rv.FMClassifier(fields),
        rv.FMRegressor(fields, label="arr_delay"),
        rv.FFMClassifier(fields),
        rv.FFMRegressor(fields, label="arr_delay"),
        rv.MatrixFactorization("tailnum", "dest", label="arr_delay"),
        rv.Learner(LogisticRegression(), numbers),
        rv.ToKey("dest"),
        rv.chain(rv.ToKey("dest"), rv.FromKey("dest")),
        rv.OneHot("dest"),
        rv.Hash("dest"),
        rv.Concat(numbers),
        rv.Cast("distance"),
        rv.Impute("distance"),
        rv.Scale("distance"),
        rv.Bin("distance"),
        rv.Lookup("dest", side),
        rv.Map("distance", np.log1p),
        rv.neural.Classifier(numbers, max_iter=1),
    ]
    for step in every:
        ((median, tail),) = microseconds([step.fit(frame).predictor()], frame.to_dicts())
        names = " + ".join(type(leaf).__name__ for leaf in step.leaves())
        print(f"{names}: {median:.0f} and {tail:.0f} µs")


if __name__ == "__main__":
    main(text, steps)
