"""Windows beside a bare NumPy gather and pytorch-forecasting, and Lags beside mlforecast."""

import itertools
import warnings
from functools import partial

import numpy as np
import polars as pl
from harness import main, peak_megabytes, race, report, timed

import rowview as rv

HISTORY, HORIZON, BATCH = 168, 24, 256
OBSERVED = ["PM10", "SO2", "NO2", "CO", "O3", "TEMP", "PRES", "DEWP", "WSPM"]
KNOWN = ["hour", "weekday"]


def air(data, filled=True):
    """12 long series of 12 columns. Nulls are filled and times counted, as the peers need."""
    frame = pl.read_parquet(data / "ts_beijing_air.parquet").rename({"PM2.5": "y", "station": "id"})
    time, values = pl.col("time"), pl.col("y", *OBSERVED).cast(pl.Float32)
    return frame.select(
        "id",
        values.forward_fill().backward_fill() if filled else values,
        t=(time - time.min()).dt.total_hours(),
        hour=time.dt.hour().cast(pl.Float32),
        weekday=time.dt.weekday().cast(pl.Float32),
    )


def short(series=100_000, steps=30):
    """Many short series with the same columns, of random numbers."""
    rng = np.random.default_rng(0)
    columns = {name: rng.random(series * steps, np.float32) for name in ["y", *OBSERVED, *KNOWN]}
    ids, times = np.divmod(np.arange(series * steps), steps)
    return pl.DataFrame(columns | {"id": ids, "t": times}).cast({"id": pl.String})


def windows(frame, history=HISTORY, horizon=HORIZON, **options):
    roles = {"series": "id", "time": "t", "observed": OBSERVED, "known": KNOWN}
    step = rv.Windows("y", history=history, horizon=horizon, **roles, **options)
    view = step.fit_transform(rv.view(frame))
    view.count()  # a view is lazy: this reads and prepares the series
    return view


def dataset(frame, history=HISTORY, horizon=HORIZON):
    from pytorch_forecasting import GroupNormalizer, TimeSeriesDataSet

    return TimeSeriesDataSet(
        frame,
        time_idx="t",
        target="y",
        group_ids=["id"],
        max_encoder_length=history,
        max_prediction_length=horizon,
        time_varying_known_reals=KNOWN,
        time_varying_unknown_reals=["y", *OBSERVED],
        target_normalizer=GroupNormalizer(groups=["id"]),
    )


def drain(batches):
    return sum(1 for _ in batches)


def gather(data):
    frame = air(data)
    view, table = windows(frame), frame.drop("id", "t").to_numpy(order="c")
    pooled, masked = windows(frame, pool=0.25), windows(air(data, filled=False), gaps="forward")
    size = HISTORY + HORIZON
    blocks = np.lib.stride_tricks.sliding_window_view(table, (size, table.shape[1]))[:, 0]
    starts = np.flatnonzero(frame["t"] <= frame["t"].max() + 1 - size)
    assert len(starts) == view.count()

    def bare():
        order = np.random.default_rng(0).permutation(starts)
        return drain(blocks[order[i : i + BATCH]] for i in range(0, len(order), BATCH))

    def ours(view=view, threads=None):
        with rv.using(threads=threads):
            return drain(view.batches(BATCH, format="numpy", seed=0))

    contestants = {"rowview": ours, "bare gather": bare, "one thread": lambda: ours(threads=1)}
    contestants |= {"with nulls": lambda: ours(masked), "pool=0.25": lambda: ours(pooled)}
    race(f"{len(starts):,} shuffled windows", contestants, 5)


def loader(data):
    frame, count = air(data), 10
    view, peer = windows(frame), dataset(frame.to_pandas())

    def theirs(workers):
        batches = iter(peer.to_dataloader(batch_size=BATCH, num_workers=workers))
        next(batches)
        return timed(lambda: drain(itertools.islice(batches, count)))[0] / count

    def ours():
        seconds, batches = timed(lambda: drain(rv.temporal.data_loader(view, BATCH, seed=0)))
        return seconds / batches

    ours()
    rounds = np.median([[ours(), theirs(0), theirs(2)] for _ in range(3)], axis=0)
    names = ["rowview", "pytorch-forecasting", "with 2 workers"]
    report("A batch of tensors", dict(zip(names, rounds, strict=True)))


def _setup(title, frame, *shape, rounds=3):
    import pytorch_forecasting  # noqa: F401

    frame = frame.to_pandas()
    ours, theirs = (lambda: windows(frame, *shape).count()), (lambda: len(dataset(frame, *shape)))
    counts = race(title, {"rowview": ours, "pytorch-forecasting": theirs}, rounds)
    assert len(set(counts.values())) == 1, counts


def setup_long(data):
    _setup("Set-up, 12 long series", air(data))


def setup_short(data):
    _setup("Set-up, 100,000 short series", short(), 18, 6, rounds=1)


def lags(data):
    frames = {"12 long series": air(data), "100,000 short series": short()}
    for title, frame in frames.items():
        _lags(f"Lags, {title}", frame.select("id", "t", pl.col("y").cast(pl.Float64)))


def _lags(title, frame):
    from mlforecast import MLForecast
    from mlforecast.lag_transforms import RollingMax, RollingMean, RollingStd

    kinds = {"mean": RollingMean, "std": RollingStd, "max": RollingMax}
    back, lengths = [2, 3, 7, 14], [7, 14]
    step = rv.Lags(
        "y", series="id", time="t", horizon=2, lags=back, windows=lengths, aggregates=list(kinds)
    )

    def theirs(frame):
        rolling = [kind(length, min_samples=1) for length in lengths for kind in kinds.values()]
        peer = MLForecast([], 1, back, {2: rolling}, num_threads=2)
        return peer.preprocess(frame, "id", "t", "y", dropna=False)

    in_pandas = frame.to_pandas()
    for library, rows in {"Polars": frame, "pandas": in_pandas}.items():
        contestants = {
            "rowview": partial(step.fit_transform, rows),
            "mlforecast": partial(theirs, rows),
        }
        ours, peer = race(f"{title}, {library}", contestants).values()
    for name, other in {"y_lag_7": "lag7", "y_mean_14": "rolling_mean_lag2_window_size14"}.items():
        np.testing.assert_allclose(ours[name], peer.filter(like=other).iloc[:, 0], atol=1e-6)


MEMORY = """
import numpy as np, polars as pl, rowview as rv
rows, names = 5_000_000, [f"x{{i}}" for i in range(13)]
order = np.random.default_rng(0).permutation(rows) if {shuffled} else np.arange(rows)
data = rv.view(dict.fromkeys([*names, "y"], order.astype(np.float32)) | {{"t": order}})
step = rv.Windows("y", time="t", history=168, horizon=24, observed=names)
next(step.fit_transform(data.filter(pl.col("t") < {used})).batches(256, format="numpy", seed=0))
"""


def memory(data):
    for shuffled in (False, True):
        base, peak = (
            peak_megabytes(MEMORY.format(shuffled=shuffled, used=used)) for used in (999, 10**7)
        )
        size = 5_000_000 * 14 * 4 / 1e6
        print(f"Memory, {shuffled=}: {peak - base:.0f} MB, {(peak - base) / size:.2f}x the data")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(gather, loader, setup_long, setup_short, lags, memory)
