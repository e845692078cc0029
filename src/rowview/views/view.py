"""The view: a plan, with the methods that people call."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any

import polars as pl
import pyarrow as pa
import scipy.sparse as sp

from rowview.compute.files import PathLike
from rowview.compute.kernels import Array
from rowview.compute.settings import on_gpu
from rowview.errors import ParameterError, require_count
from rowview.schema import Schema
from rowview.schema.roles import Roles
from rowview.schema.schema import as_names
from rowview.views import display, exports, formats
from rowview.views.batches import Batches, Format
from rowview.views.cache import Cached
from rowview.views.chunks import Chunks, Unit
from rowview.views.cursor import Cursor, tuples
from rowview.views.dealing import dealt, whole
from rowview.views.describe import profile
from rowview.views.expressions import with_expressions
from rowview.views.frames import to_polars
from rowview.views.join import How, Joined
from rowview.views.passes import Pass, State, shard
from rowview.views.plan import Plan, row_count
from rowview.views.relational import Concatenated, Filtered, Head, Projected, unused_name
from rowview.views.running import map_batches
from rowview.views.shuffle import shuffled
from rowview.views.split import split

Names = str | Iterable[str]


class View:
    """An immutable, repeatable plan for rows, whose schema is known before any is read.

    Methods that return a view read nothing. Those that pull rows compute only the columns that they
    are asked for, and the steps that those need.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @property
    def schema(self) -> Schema:
        return self.plan.schema

    def select(self, *columns: Names) -> "View":
        """Only these columns, in this order."""
        return View(Projected(self.plan, [(name, name) for name in self._names(*columns)]))

    def drop(self, *columns: Names) -> "View":
        """Every column but these."""
        dropped = set(self._names(*columns))
        return self.select(name for name in self.schema.names if name not in dropped)

    def rename(self, names: Mapping[str, str]) -> "View":
        """Rename columns, given a mapping from old names to new."""
        self._names(names)
        return View(Projected(self.plan, [(names.get(old, old), old) for old in self.schema.names]))

    def with_columns(self, *expressions: pl.Expr | Iterable[pl.Expr], **named: pl.Expr) -> "View":
        """Add or replace columns with Polars expressions.

        An expression that looks across rows, such as `x - x.mean()`, sees the whole view: the
        columns that it reads are loaded once, and its result stays in memory.
        """
        listed: Iterable[Any] = chain.from_iterable(
            e if isinstance(e, list | tuple) else [e] for e in expressions
        )
        aliased = (
            (e if isinstance(e, pl.Expr) else _constant(e)).alias(n) for n, e in named.items()
        )
        return View(with_expressions(self.plan, [*listed, *aliased]))

    def filter(self, predicate: pl.Expr, *more: pl.Expr) -> "View":
        """The rows for which every Polars expression is true."""
        if not all(isinstance(each, pl.Expr) for each in (predicate, *more)):
            raise ParameterError("filter takes Polars expressions, such as pl.col('x') > 0.")
        flag = unused_name(self.schema)
        every = pl.all_horizontal(predicate, *more) if more else predicate
        flagged = with_expressions(self.plan, [every.alias(flag)], f"test {every}")
        return View(Filtered(flagged, flag))

    def join(
        self, other: "View", on: Names, how: How = "inner", *, suffix: str = "_right"
    ) -> "View":
        """Match rows with those of `other`, whose needed columns are held in memory.

        This view's order is kept. `how` is "inner", "left", "semi" or "anti".
        """
        return View(Joined(self.plan, _plan_of(other), as_names(on), how, suffix))

    def head(self, rows: int = 5) -> "View":
        """The first rows."""
        if not isinstance(rows, Integral) or rows < 0:
            raise ParameterError(f"head takes a count of rows, not {rows!r}.")
        return View(Head(self.plan, int(rows)))

    def split(
        self,
        test: float = 0.2,
        *,
        seed: int = 0,
        stratify: Names = (),
        group: Names = (),
        time: str | None = None,
        at: Any = None,
    ) -> tuple["View", "View"]:
        """A training part and a test part, which depend only on the seed and the rows.

        Args:
            test: The chance that a row, or a group, goes to the test part.
            stratify: Columns of labels. Each class then gives exactly that share of its rows.
            group: Columns of ids. Rows that share them stay together.
            time: A column of times. The test part is then the latest share of the rows, or those
                from `at` on. Rows with the same time stay together.
        """
        classes, groups = (() if names is None else as_names(names) for names in (stratify, group))
        train_part, test_part = split(self.plan, test, seed, classes, groups, time, at)
        return View(train_part), View(test_part)

    def shuffle(
        self, seed: int = 0, window: int | None = None, *, unit: Unit = "rows", epoch: int = 0
    ) -> "View":
        """The same rows in an order that depends only on these arguments and on the data's layout.

        Data in memory, and data that fits the window, gets a uniform permutation. Anything larger
        is read in chunks: each window draws its chunks from all over the data, and mixes its rows.

        Args:
            window: How much is held and mixed at once. By default, about 512 MB.
            unit: What `window` counts: "rows", "chunks", or "samples", where a row counts as the
                length of its longest sequence.
            epoch: The number of the pass. Each has an order of its own.
        """
        return View(shuffled(self._chunks, seed, epoch, window, unit))

    def shard(self, rank: int, world_size: int) -> "View":
        """One of `world_size` runs of rows, which differ in length by one at most."""
        return View(shard(self.plan, rank, world_size))

    def cache(self) -> "View":
        """The same rows, with each column kept once it has been computed.

        What does not fit in `using(memory=)` goes to a temporary file, which goes with the view.
        """
        return self if isinstance(self.plan, Cached) else View(Cached(self.plan))

    def count(self) -> int:
        """The number of rows."""
        known = row_count(self.plan.partitions())
        return sum(map_batches(self.plan, [], len, title="Counting")) if known is None else known

    def describe(self) -> pl.DataFrame:
        """A row of statistics for each column, from one pass in bounded memory."""
        return profile(self.plan)

    def explain(self) -> str:
        """The plan, last node first. If a GPU is in use, each line says where its work runs."""
        return "\n".join(
            "  " * depth + str(node) + _place(node, self.plan) for depth, node in self.plan.walk()
        )

    def cursor(
        self,
        columns: Names | Roles | None = None,
        *,
        seed: int | None = None,
        state: State | None = None,
    ) -> Cursor:
        """A cursor over these columns, over those that have `Roles`, or over all.

        Args:
            seed: Shuffle the rows first, as `shuffle(seed)` does.
            state: Go on from where the `state()` of an earlier cursor was taken.
        """
        rows = self._pass(columns, seed, state)
        return Cursor(rows.schema, whole(rows), _roles(columns), rows)

    def cursors(
        self, n: int, columns: Names | Roles | None = None, *, seed: int | None = None
    ) -> list[Cursor]:
        """`n` cursors, one for each thread, that between them give every row once.

        The rows are read once for all. `Cursor.merge`, or each row's `serial_position`, gives back
        the order of `cursor(columns, seed=seed)`.
        """
        rows = self._pass(columns, seed, None)
        feeds = dealt(whole(rows), require_count("n", n, 1))
        return [Cursor(rows.schema, feed, _roles(columns)) for feed in feeds]

    def rows(self, columns: Names | None = None) -> Iterator[tuple[Any, ...]]:
        """Each row as a tuple of Python values."""
        return tuples(whole(self._pass(columns, None, None)))

    def batches(
        self,
        size: int,
        columns: Names | None = None,
        *,
        format: Format = "arrow",
        seed: int | None = None,
        state: State | None = None,
    ) -> Batches:
        """Batches of exactly `size` rows, but for the last.

        Args:
            format: "arrow" gives record batches and "polars" frames. "numpy" and "torch" give dicts
                of arrays shaped (rows, *shape), in which a sparse column is a CSR matrix.
            seed: Shuffle the rows first, as `shuffle(seed)` does.
            state: Go on from where the `state()` of an earlier iterator or cursor was taken.
        """
        return Batches(self._pass(columns, seed, state), size, format)

    def to_arrow(self) -> pa.Table:
        return exports.to_table(self.plan)

    def to_polars(self) -> pl.DataFrame:
        return to_polars(self.to_arrow())

    def to_lazy(self) -> pl.LazyFrame:
        """A Polars query that streams from this view, computing only the columns that it uses."""
        return exports.to_lazy(self.plan)

    def to_pandas(self) -> Any:
        return exports.to_pandas(self.plan)

    def to_cudf(self) -> Any:
        """A cuDF frame. Columns that are in the GPU's memory stay there."""
        from rowview.views.cudf_frames import to_cudf

        return to_cudf(self.plan)

    def to_numpy(self, column: str) -> Array:
        """One column, shaped (rows, *shape). A missing number is NaN, and a missing key is -1."""
        return exports.to_numpy(self.plan, column)

    def to_scipy(self, column: Names) -> sp.csr_array:
        """One numeric column, or several side by side, as compressed sparse rows."""
        return exports.to_scipy(self.plan, self._names(column))

    def write(self, path: PathLike, **options: Any) -> None:
        """Stream the rows to a file of the format that its extension names.

        The old file stays whole until the new one is complete, even if this view reads from it.
        """
        formats.write(self.plan, path, **options)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return exports.to_reader(self.plan).__arrow_c_stream__(requested_schema)

    def __deepcopy__(self, memo: object) -> "View":
        return self

    def __repr__(self) -> str:
        return display.as_text(self.plan)

    def _repr_html_(self) -> str:
        return display.as_html(self.plan)

    def _names(self, *columns: Names) -> list[str]:
        return [self.schema[name].name for names in columns for name in as_names(names)]

    @cached_property
    def _chunks(self) -> Chunks:
        """Shared by this view's shuffles, so that nothing is counted or spilled twice."""
        return Chunks(self.plan)

    def _pass(self, columns: Names | Roles | None, seed: int | None, state: State | None) -> Pass:
        if isinstance(columns, Roles):
            columns = columns.columns(self.schema)
        plan = self.plan if seed is None else self.shuffle(seed).plan
        return Pass(plan, self.schema.names if columns is None else as_names(columns), state)


def concat(*views: View | Iterable[View]) -> View:
    """The rows of several views with the same columns, one view after another."""
    listed = chain.from_iterable(
        v if isinstance(v, list | tuple | Iterator) else [v] for v in views
    )
    if not (plans := [_plan_of(each) for each in listed]):
        raise ParameterError("concat needs at least one view.")
    return View(Concatenated(plans))


def _plan_of(view: object) -> Plan:
    if not isinstance(view, View):
        raise ParameterError(
            f"Expected a view, not a {type(view).__name__}. Use rowview.view(data)."
        )
    return view.plan


def _place(node: Plan, whole: Plan) -> str:
    if not (on_gpu() or whole.starts_on_gpu()):
        return ""
    return " [GPU]" if node.uses_gpu() else " [CPU]"


def _roles(columns: object) -> Roles:
    return columns if isinstance(columns, Roles) else Roles()


def _constant(value: object) -> pl.Expr:
    if isinstance(value, Iterable):  # Polars would read text as a column's name
        raise ParameterError(f"Write {value!r:.40} as an expression, with pl.col or pl.lit.")
    return pl.lit(value)
