"""MatrixFactorization beside LIBMF, implicit, irspack and rusket."""

import copy
import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import scipy.sparse as sp
from harness import main, peak_megabytes, race
from threadpoolctl import threadpool_limits

import rowview as rv
from rowview.compute.settings import settings
from rowview.factorization import mf_als

THREADS = settings().threads
COLUMNS = ["user", "item", "label"]


def split(ratings):
    held = np.random.default_rng(0).random(len(ratings)) < 0.1
    return ratings.filter(~held), ratings.filter(held)


@functools.cache
def generated(users=70_000, items=10_000, count=10_000_000):
    """Half-star ratings of rank 12 plus noise, in the shape of MovieLens 10M."""
    rng = np.random.default_rng(0)
    activity, fame = rng.lognormal(0, 1, users), rng.lognormal(0, 1.5, items)
    user = rng.choice(users, count, p=activity / activity.sum())
    item = rng.choice(items, count, p=fame / fame.sum())
    p = rng.normal(0, 0.4, (users, 12)).astype("f")
    q = (rng.normal(0, 0.6, (items, 12)) / np.arange(1, 13) ** 0.4).astype("f")
    label = 3.5 + rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.4, items)[item]
    label += np.einsum("ij,ij->i", p[user], q[item]) + rng.normal(0, 0.75, count)
    label = np.clip(np.round(label * 2) / 2, 0.5, 5)
    return split(pl.DataFrame([user.astype("i4"), item.astype("i4"), label.astype("f")], COLUMNS))


def as_matrix(ratings):
    return np.ascontiguousarray(ratings.to_numpy(), np.float32)  # libmf misreads any other order


def libmf(matrix, rank, penalty, passes=20):
    from libmf import mf

    model = mf.MF(
        k=rank, nr_iters=passes, nr_threads=THREADS, nr_bins=max(20, 2 * THREADS + 1), quiet=True,
        lambda_p1=0, lambda_q1=0, lambda_p2=penalty, lambda_q2=penalty,
    )  # fmt: skip
    model.fit(matrix)
    return model.model


def rmse(model, test):
    if isinstance(model, rv.MatrixFactorization):
        return rv.metrics.regression(model.transform(rv.view(test))).rmse
    # From LIBMF's factors, because the package's own predict gives other pairs' scores.
    p, q = (
        np.ctypeslib.as_array(*a)
        for a in [(model.P, (model.m, model.k)), (model.Q, (model.n, model.k))]
    )
    user, item, label = (test[name].to_numpy() for name in COLUMNS)
    scores = np.einsum("ij,ij->i", p.take(user, 0, mode="clip"), q.take(item, 0, mode="clip"))
    known = (user < model.m) & (item < model.n) & ~np.isnan(scores)
    return float(np.sqrt(np.mean((np.where(known, scores, model.b) - label) ** 2)))


def ratings(data):
    """The time to reach the RMSE that LIBMF has after its usual 20 passes, and after 10."""
    train, test = generated()
    matrix = as_matrix(train)

    def ours(passes):
        return rv.MatrixFactorization(max_iter=passes, random_state=0).fit(train)

    for theirs in (20, 10):
        peer = functools.partial(libmf, matrix, 32, 0.04, theirs)
        target = rmse(peer(), test)
        passes = next(n for n in range(1, 100) if rmse(ours(n), test) <= target)
        models = race(
            f"9M ratings, {passes} passes against {theirs}",
            {"rowview": functools.partial(ours, passes), "libmf": peer},
        )
        print("  RMSE:", {name: round(rmse(model, test), 4) for name, model in models.items()})


def rating_quality(data):
    """Our defaults against the best of LIBMF's settings, chosen on the test rows themselves."""
    movies = pl.read_parquet(data / "ratings_movielens_dslabs.parquet")
    jokes = pl.read_parquet(data / "ratings_jester1.parquet")
    for name, (train, test), scale in [
        (
            "MovieLens",
            split(
                movies.select(user="userId", item=pl.col("movieId").rank("dense"), label="rating")
            ),
            1,
        ),
        ("Jester", split(jokes.select("user", "item", label="rating")), 5),
    ]:
        ours = rmse(rv.MatrixFactorization(random_state=0).fit(train), test)
        theirs = {
            (rank, penalty): rmse(libmf(as_matrix(train), rank, penalty * scale), test)
            for rank, penalty in itertools.product((8, 32), (0.05, 0.1, 0.15))
        }
        best = min(theirs, key=theirs.get)
        print(f"{name} RMSE: rowview {ours:.4f}; LIBMF {theirs[best]:.4f} with {best}")


class Purchases:
    """The first 44 weeks as rows and as the matrix that peers take, and the last nine."""

    def __init__(self, data):
        rows = pl.read_parquet(data / "implicit_grocery_transactions.parquet")
        rows = rows.select("week", user="household_id", item="product_id")
        self.train, self.test = rows.filter(pl.col("week") <= 44), rows.filter(pl.col("week") > 44)
        self.users, user = np.unique(self.train["user"].to_numpy(), return_inverse=True)
        self.items, item = np.unique(self.train["item"].to_numpy(), return_inverse=True)
        self.counts = sp.csr_matrix((np.ones(len(user), np.float32), (user, item)))

    def ours(self, **options):
        return rv.MatrixFactorization(implicit=True, random_state=0, **options).fit(self.train)

    def implicit(self, matrix, **options):
        from implicit.cpu.als import AlternatingLeastSquares

        with threadpool_limits(1, "blas"):  # as its documentation asks
            model = AlternatingLeastSquares(num_threads=THREADS, random_state=0, **options)
            model.fit(matrix, show_progress=False)
        return model

    def ndcg(self, model):
        """NDCG@10 on products that are new to the household, and on all."""
        found = []
        for new in (True, False):
            if isinstance(model, rv.MatrixFactorization):
                lists = model.recommend(exclude_seen=new)
            else:
                scores = model[0] @ model[1].T
                scores[self.counts.nonzero()] -= 1e9 * new
                best = np.argpartition(-scores, np.arange(10))[:, :10]
                lists = {"user": self.users.repeat(10), "item": self.items[best.ravel()]}
            report = rv.metrics.ranking(lists, self.test, train=self.train, exclude_seen=new)
            found.append(round(report.ndcg, 4))
        return found


def factors(model):
    return model.user_factors, model.item_factors


def als(data):
    """Rank 64 and 15 passes, all on the same objective. Only rowview starts from raw rows."""
    import fastprogress
    import irspack
    import rusket

    fastprogress.fastprogress.NO_BAR = True  # irspack's
    purchases = Purchases(data)
    fitted = purchases.ours(n_components=64)
    alpha, extra = fitted.alpha_, purchases.counts.copy()
    mf_als.to_confidence(extra.data, 1, fitted.confidence)
    whole = extra.copy()
    whole.data += 1

    def with_irspack():
        model = irspack.IALSRecommender(
            extra,
            64,
            alpha0=1,
            reg=alpha,
            nu=0,
            loss_type="ORIGINAL",
            train_epochs=15,
            n_threads=THREADS,
        ).learn()
        return model.get_user_embedding(), model.get_item_embedding()

    models = race(
        f"ALS, {extra.nnz:,} pairs",
        {
            "rowview": lambda: purchases.ours(n_components=64),
            "irspack": with_irspack,
            "rusket": lambda: factors(rusket.ALS(64, alpha, 1.0, 15).fit(extra)),
            "implicit": lambda: factors(
                purchases.implicit(whole, factors=64, regularization=alpha)
            ),
        },
    )
    print("  NDCG@10, new and all:", {name: purchases.ndcg(m) for name, m in models.items()})


def als_quality(data):
    purchases = Purchases(data)
    theirs = factors(purchases.implicit(purchases.counts))
    ours = purchases.ndcg(purchases.ours())
    print(f"Default NDCG@10, new and all: rowview {ours}; implicit {purchases.ndcg(theirs)}")


def recommend(data):
    """The top 10 unseen products for every household, from the same factors."""
    purchases = Purchases(data)
    ours, theirs = (
        purchases.ours(n_components=64),
        purchases.implicit(purchases.counts, factors=64, iterations=1),
    )
    theirs.user_factors = ours.user_factors().sort("user")["factors"].to_numpy(writable=True)
    theirs.item_factors = ours.item_factors().sort("item")["factors"].to_numpy(writable=True)
    everyone = np.arange(len(purchases.users))
    lists = race(
        f"Top 10 for {len(everyone):,} households",
        {
            # A copy has to lay its items out again, as for the first call after a fit.
            "rowview, first call": lambda: copy.deepcopy(ours).recommend(purchases.users),
            "rowview": lambda: ours.recommend(purchases.users),
            "implicit": lambda: theirs.recommend(everyone, purchases.counts, 10)[0],
        },
    )
    same = lists["rowview"]["item"].to_numpy() == purchases.items[lists["implicit"].ravel()]
    print(f"  the same item in {same.mean():.2%} of places")


FIT_FROM_FILE = """
import polars as pl, rowview as rv
rows = rv.read({path!r})
rows = rv.concat([rows.with_columns(item=pl.col("item") + 10_000 * i) for i in range({copies})])
rv.MatrixFactorization(max_iter=1, implicit={implicit}).fit(rows)
"""


def memory(data):
    """How the peak grows from one copy of the ratings to four, each with items of its own."""
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "ratings.parquet"))
        generated()[0].write_parquet(path)
        for implicit in (False, True):
            small, large = (
                peak_megabytes(FIT_FROM_FILE.format(path=path, copies=n, implicit=implicit))
                for n in (1, 4)
            )
            print(f"{implicit=}: {small:.0f} MB, {large:.0f} MB: {(large - small) / 27:.1f} B/row")


if __name__ == "__main__":
    main(ratings, rating_quality, als, als_quality, recommend, memory)
