"""Metrics for lists of recommendations, and the baselines that such lists have to beat."""

from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from rowview.errors import DataError, ParameterError, SchemaError
from rowview.metrics.report import Report, format_figure
from rowview.schema import Batch, Column, Key, Type
from rowview.schema.arrow_arrays import to_buffers
from rowview.schema.arrow_types import read_type
from rowview.schema.keys import KeyIndex
from rowview.schema.matrices import to_numpy
from rowview.schema.types import can_stand_for, describe, is_category, is_number
from rowview.views.opening import view
from rowview.views.running import stream
from rowview.views.view import View

_PAIR = ["user", "item"]
_ORDERS = ("rank", "score", "prediction")
_FIGURES = ("precision", "recall", "map", "ndcg")


@dataclass(frozen=True, repr=False, kw_only=True)
class RankingReport(Report):
    """Means over the users who have held-out items. `rows` counts the distinct held-out pairs.

    Attributes:
        popularity: The same for the items that the most users had in training.
        buy_again: The same for each user's own most frequent items, and then the popular ones.
    """

    precision: float
    recall: float
    map: float
    ndcg: float
    k: int
    users: int
    popularity: "RankingReport | None" = field(default=None, repr=False)
    buy_again: "RankingReport | None" = field(default=None, repr=False)

    def __repr__(self) -> str:
        lines = super().__repr__().splitlines()
        width = len(lines[0])
        baselines = {"popularity": self.popularity, "buy_again": self.buy_again}
        shown = {name: report for name, report in baselines.items() if report is not None}
        if not shown:
            return "\n".join(lines)
        for row, figure in enumerate(_FIGURES):
            lines[row] += "".join(
                f"{format_figure(getattr(r, figure)):>12}" for r in shown.values()
            )
        return "\n".join([f"{'model':>{width}}" + "".join(f"{n:>12}" for n in shown), *lines])


def ranking(
    recommendations: Any,
    truth: Any,
    user: str | None = None,
    item: str | None = None,
    *,
    k: int = 10,
    train: Any = None,
    exclude_seen: bool = False,
) -> RankingReport:
    """Measure each user's first k recommendations against the items that they went on to have.

    Args:
        recommendations: Users and items, ordered by `rank`, else by `score`, else by
            `prediction`, else as they come.
        truth: The held-out users and items. Repeats count once.
        user: The users' column in every table. By default, the recommendations' first.
        item: The items' column. By default, their second.
        train: The training users and items, from which the baselines are made.
        exclude_seen: Whether only new items count. The pairs in `train` then leave the truth, the
            recommendations and the popularity baseline, and there is no buy-again baseline.
    """
    if not isinstance(k, Integral) or isinstance(k, bool) or k < 1:
        raise ParameterError(f"k must be an integer of at least 1, not {k!r}.")
    if exclude_seen and train is None:
        raise ParameterError("exclude_seen=True needs the training pairs: pass train=.")
    listed, held = view(recommendations), view(truth)
    earlier = [] if train is None else [view(train)]
    first, second, *_ = [*listed.schema.names, "user", "item"]
    names = (first if user is None else user, second if item is None else item)
    keys = _Keys(names, [*earlier, held, listed])

    seen = keys.counted(earlier[0])[0] if earlier else None
    wanted, skipped = keys.counted(held)
    lists = keys.in_order(listed)
    if seen is not None and exclude_seen:
        wanted, lists = (_without(pairs, seen) for pairs in (wanted, lists))
    if wanted.is_empty():
        raise DataError(f"There are no held-out pairs to measure ({skipped:,} have a null id).")
    measure = partial(_measure, wanted.select(_PAIR), int(k), skipped)
    if seen is None:
        return measure(lists)
    users = wanted.select("user").unique()
    popular, again = _baselines(seen, users, int(k), exclude_seen)
    return replace(
        measure(lists),
        popularity=measure(popular),
        buy_again=None if again is None else measure(again),
    )


class _Keys:
    """Numbers the users and items of several tables alike, whatever the widths of their types."""

    def __init__(self, names: tuple[str, str], tables: list[View]) -> None:
        if names[0] == names[1]:
            raise ParameterError(f"user and item are both {names[0]!r}. Name the two columns.")
        self._names, self._indexes = names, []
        for name in names:
            first, *others = (_id_type(table.schema[name]) for table in tables)
            for other in others:
                if not (is_category(first) and can_stand_for(other, first)):
                    raise SchemaError(
                        f"{name!r} must hold ids of one type in every table, but is "
                        f"{describe(first)} in one and {describe(other)} in another."
                    )
            self._indexes.append(KeyIndex(first))

    def counted(self, rows: View) -> tuple[pl.DataFrame, int]:
        """Each distinct pair with its `count`, and the number of rows with a null id."""
        parts = [pl.DataFrame(schema={"user": pl.Int32, "item": pl.Int32, "count": pl.Int64})]
        skipped = 0
        for batch in stream(rows.plan, self._names, title="Measuring"):
            pairs = self._pairs(batch).filter(pl.min_horizontal(_PAIR) >= 0)
            skipped += len(batch) - len(pairs)
            parts.append(pairs.with_columns(count=pl.lit(1, pl.Int64)))
            if sum(map(len, parts)) > 2 * len(parts[0]) + 2**21:  # memory follows distinct pairs
                parts = [pl.concat(parts).group_by(_PAIR).sum()]
        return pl.concat(parts).group_by(_PAIR).sum(), skipped

    def in_order(self, rows: View) -> pl.DataFrame:
        """The recommended pairs, each user's best first."""
        by = [n for n in _ORDERS if n in rows.schema and n not in self._names][:1]
        if by and not is_number(rows.schema[by[0]].type):
            raise SchemaError(f"Recommendations are ordered by a number, not {rows.schema[by[0]]}.")
        parts = [pl.DataFrame(schema={"user": pl.Int32, "item": pl.Int32, "order": pl.Float64})]
        for batch in stream(rows.plan, [*self._names, *by]):
            order = to_numpy(batch, by[0]).astype(np.float64) if by else np.zeros(len(batch))
            parts.append(self._pairs(batch).with_columns(order=order if by == ["rank"] else -order))
        return pl.concat(parts).sort("order", maintain_order=True).select(_PAIR)

    def _pairs(self, batch: Batch) -> pl.DataFrame:
        columns = (batch.decoded(name) for name in self._names)
        keys = (
            index.add(to_buffers(column, read_type(column.type)))
            for index, column in zip(self._indexes, columns, strict=True)
        )
        return pl.DataFrame(dict(zip(_PAIR, keys, strict=True)))


def _id_type(column: Column) -> Type:
    if not isinstance(column.type, Key):
        return column.type
    return read_type(column.list_keys().type) if column.list_keys else pa.int32()


def _without(pairs: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    return pairs.join(others, _PAIR, "anti", maintain_order="left")


def _baselines(
    seen: pl.DataFrame, users: pl.DataFrame, k: int, exclude_seen: bool
) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """The popularity and buy-again lists. Ties go to the item that comes first in training."""
    items = seen.group_by("item").len().sort(["len", "item"], descending=[True, False])
    items = items.select("item").with_row_index("place")
    own = seen.join(users, "user", "semi").join(items, "item")
    lengths = users.with_columns(length=k)
    if exclude_seen:  # k are left among a user's first k + j, where j of their own come before
        before = pl.col("place") - (pl.col("place").rank("ordinal") - 1).cast(pl.Int64) < k
        extra = own.group_by("user").agg(extra=before.sum())
        lengths = lengths.join(extra, "user", "left")
        lengths = lengths.with_columns(length=k + pl.col("extra").fill_null(0))
    places = pl.int_ranges(pl.col("length").clip(0, len(items)), dtype=pl.UInt32)
    popular = lengths.select("user", place=places).explode("place").join(items, "place")
    popular = popular.sort("place").select(_PAIR)
    if exclude_seen:
        return _without(popular, own), None
    own = own.sort(["count", "place"], descending=[True, False]).select(_PAIR)
    return popular, pl.concat([_first(own, k), popular])


def _first(lists: pl.DataFrame, k: int) -> pl.DataFrame:
    return lists.filter(pl.int_range(pl.len()).over("user") < k)


def _measure(wanted: pl.DataFrame, k: int, skipped: int, lists: pl.DataFrame) -> RankingReport:
    position = pl.int_range(1, pl.len() + 1).over("user")
    lists = _first(lists.unique(keep="first", maintain_order=True), k).with_columns(rank=position)
    hits = lists.join(wanted, _PAIR, "semi").sort("user", "rank").with_columns(nth=position)
    users, ranks, nth = (hits[name].to_numpy() for name in ("user", "rank", "nth"))
    sizes = np.bincount(wanted["user"].to_numpy())
    count, reachable = np.count_nonzero(sizes), np.minimum(sizes[users], k)
    ideal = np.cumsum(1 / np.log2(np.arange(2, reachable.max(initial=0) + 2)))
    return RankingReport(
        rows=len(wanted),
        skipped=skipped,
        precision=len(hits) / (k * int(count)),
        recall=float((1 / sizes[users]).sum() / count),
        map=float((nth / ranks / reachable).sum() / count),
        ndcg=float((1 / np.log2(ranks + 1) / ideal[reachable - 1]).sum() / count),
        k=k,
        users=int(count),
    )
