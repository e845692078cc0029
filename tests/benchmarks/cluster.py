"""A local Dask cluster: two workers beside one, and hashing beside dask-ml."""

import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import polars as pl
from distributed import Client
from harness import main, race

import rowview as rv

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.support import local_cluster


@contextmanager
def workers(count):
    with local_cluster(count) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@contextmanager
def posts(data, copies):
    """A folder that holds the newsgroup posts this many times over, in files of 4.5 MB."""
    frame = pl.read_parquet(data / "text_20newsgroups.parquet", columns=["text"])
    with tempfile.TemporaryDirectory() as folder:
        for i, part in enumerate(pl.concat([frame] * copies).iter_slices(len(frame) // 8 + 1)):
            part.write_parquet(Path(folder, f"{i:03}.parquet"))
        yield Path(folder)


def on(client, function):
    with rv.using(executor=client):
        return function()


def scaling(data):
    with (
        posts(data, 8) as folder,
        tempfile.TemporaryDirectory() as out,
        workers(2) as two,
        workers(1) as one,
    ):
        rows, step = rv.read(folder), rv.NGrams("text", ngram_range=(1, 2), weighting="tfidf")
        jobs = {
            "n-grams, fit": lambda: step.fit(rows),
            "n-grams, transform and write": lambda: (
                step.transform(rows).select("ngrams").write(f"{out}/x/")
            ),
        }
        for title, job in jobs.items():
            on(one, job)
            race(title, {"two workers": partial(on, two, job), "one worker": partial(on, one, job)})


def hashing(data):
    import dask.dataframe as dd
    from dask_ml.feature_extraction.text import HashingVectorizer

    with posts(data, 2) as folder, workers(2) as client:
        step = rv.NGrams("text", ngram_range=(1, 2), hash_bits=20, norm="l2")

        def ours():
            return on(client, lambda: step.transform(rv.read(folder)).to_scipy("ngrams"))

        def theirs():
            matrix = HashingVectorizer(ngram_range=(1, 2)).transform(
                dd.read_parquet(folder)["text"].to_bag()
            )
            return client.compute(matrix).result()

        race("hashing, to one matrix", {"rowview": ours, "dask-ml": theirs})


if __name__ == "__main__":
    main(scaling, hashing)
