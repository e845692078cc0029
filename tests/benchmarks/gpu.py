"""The GPU beside all of the same machine's cores, from rows in the host's memory.

The data is generated, so the folder is not read. Each job also gives the bytes that its algorithm
must at least move, over its time, as a share of the card's measured copy bandwidth.
"""

import functools
import statistics
import sys

import numpy as np
import polars as pl
from harness import main, report, timed

import rowview as rv
from rowview.errors import NoGpuError
from rowview.views.running import map_batches

SCALE = 1.0
"""Multiplies every size, so that a test can run this script."""


def compare(title, job, moved, quality=None):
    """Time `job` on each device in turns, after a run that compiles it."""
    import cupy

    def on(device):
        with rv.using(device=device):
            result = job()
        cupy.cuda.runtime.deviceSynchronize()
        return result

    results = {device: on(device) for device in ("cuda", "cpu")}
    rounds = [[timed(functools.partial(on, device))[0] for device in results] for _ in range(3)]
    seconds = dict(zip(results, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    report(title, seconds)
    share = moved(results["cuda"]) / seconds["cuda"] / bandwidth()
    print(f"  {share:.2%} of {bandwidth() / 1e9:,.0f} GB/s")
    if quality:
        print("  " + "; ".join(f"{name} {quality(each):.5g}" for name, each in results.items()))


@functools.cache
def bandwidth():
    """Bytes a second, read and written, in a copy within the card."""
    import cupy

    array = cupy.zeros(sized(1 << 28), np.float32)

    def copy():
        array.copy()
        cupy.cuda.runtime.deviceSynchronize()

    return 2 * array.nbytes / min(timed(copy)[0] for _ in range(5))


def sized(count):
    return int(count * SCALE)


def skewed(rng, count, size):
    """Ids whose frequencies fall as a power of their rank."""
    return (count * rng.random(size) ** 3).astype(np.int32)


@functools.cache
def documents():
    """Texts of 200 words, each about three of 50 subjects."""
    rng, count = np.random.default_rng(0), sized(50_000)
    subjects = np.take_along_axis(
        rng.integers(50, size=(count, 3)), rng.integers(3, size=(count, 200)), axis=1
    )
    words = (subjects * 600 + skewed(rng, 3000, subjects.shape)) % 30_000
    spelt = pl.Series(words).arr.to_list().list.eval("w" + pl.element().cast(pl.String))
    return spelt.list.join(" ").to_frame("text")


def ngrams(_):
    text = documents()
    step = rv.NGrams("text", ngram_range=(1, 2), weighting="tfidf")

    def moved(matrix):
        return text["text"].str.len_bytes().sum() + 8 * matrix.nnz

    compare("Word 1-2-gram TF-IDF, fit and transform", lambda: step.fit_transform(text), moved)
    compare("The same, transform alone", lambda: step.transform(text), moved)


def lda(_):
    counts = rv.NGrams("text").fit_transform(documents())
    held = counts.shape[0] // 20
    compare(
        "LDA, 50 topics, 10 passes; perplexity",
        lambda: rv.LDA(n_components=50, max_iter=10, tol=0).fit(counts[held:]),
        lambda _: 10 * counts[held:].nnz * 2 * 50 * 4,
        lambda model: model.perplexity(counts[:held]),
    )


def ffm(_):
    rng, count, fields = np.random.default_rng(0), sized(1_000_000), 20
    ids = skewed(rng, 10_000, (fields, count))
    effects = rng.normal(size=(10_000, 3))[ids[:6]]
    score = effects[..., 0].sum(axis=0) + (effects[:3, :, 1] * effects[3:, :, 2]).sum(axis=0)
    columns = {f"f{field}": each for field, each in enumerate(ids)}
    frame = pl.DataFrame(columns | {"label": score > rng.logistic(size=count)})
    test, train = frame[: count // 10], frame[count // 10 :]
    options = {"categorical": list(columns), "n_components": 4, "early_stopping": False}
    compare(
        "FFM, 20 fields, rank 4, 5 passes; log-loss",
        lambda: rv.FFMClassifier(**options, max_iter=5).fit(train),
        lambda _: 5 * len(train) * fields * (fields - 1) * 4 * 4 * 2,
        lambda model: rv.metrics.binary(model.transform(rv.view(test)), label="label").log_loss,
    )


@functools.cache
def pairs():
    rng, count = np.random.default_rng(0), sized(10_000_000)
    p, q = (rng.normal(size=(count // per, 8)).astype(np.float32) for per in (100, 400))
    users, items = rng.integers(len(p), size=count), skewed(rng, len(q), count)
    label = np.einsum("ij,ij->i", p[users], q[items]) / 3 + rng.normal(size=count) / 2
    frame = pl.DataFrame({"user": users, "item": items, "label": label})
    return frame[count // 10 :], frame[: count // 10]


def ratings(_):
    train, test = pairs()
    compare(
        "Ratings, rank 32, 20 passes; RMSE",
        lambda: rv.MatrixFactorization(n_components=32, max_iter=20).fit(train),
        lambda _: 20 * len(train) * 2 * 32 * 4 * 2,
        lambda model: rv.metrics.regression(model.transform(rv.view(test)), label="label").rmse,
    )


def als(_):
    train = pairs()[0].drop("label")
    compare(
        "Implicit ALS, rank 64, 15 passes; loss",
        lambda: rv.MatrixFactorization(implicit=True, n_components=64, max_iter=15).fit(train),
        lambda model: 15 * 2 * len(model.seen_items_) * 64 * 4,
        lambda model: model.history_["training_loss"][-1],
    )


def windows(_):
    rng, steps, series = np.random.default_rng(0), 2000, sized(500) + 1
    numbers = {f"x{i}": rng.random(steps * series, np.float32) for i in range(12)}
    index = {"id": np.arange(series).repeat(steps), "time": np.tile(np.arange(steps), series)}
    roles = {"series": "id", "time": "time", "observed": list(numbers)[1:]}
    step = rv.Windows("x0", **roles, history=168, horizon=24)
    plan = step.fit_transform(rv.view(index | numbers)).shuffle().plan
    columns = ["historical_numeric", "historical_target", "target"]
    compare(
        "Shuffled windows of 168 + 24 steps and 12 columns, left on their device",
        lambda: sum(map_batches(plan, columns, len)),
        lambda count: count * (168 * 12 + 24) * 4 * 2,
    )


CASES = ngrams, lda, ffm, ratings, als, windows

if __name__ == "__main__":
    try:
        with rv.using(device="cuda"):
            pass
    except NoGpuError as error:
        print(f"Nothing was measured. {error}", file=sys.stderr)
    else:
        main(*CASES)
