"""A view as text and as HTML: its schema, its plan, and a preview that costs little."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from rowview.schema import Batch
from rowview.schema.types import describe, is_number
from rowview.views import display_html as html
from rowview.views.display_cells import cells, printable
from rowview.views.glance import BudgetSpent, WholePass, glance
from rowview.views.plan import Plan, row_count
from rowview.views.running import stream

ROWS = 5
_COLUMNS = 24
_LISTED_COLUMNS = 200
_LISTED_NODES = 40
_LINE_WIDTH = 120
_WITHHELD = "…"

# Batches, and the rows in each. The first try spares slow steps; the second gets past a filter.
_TRIES = ((12, ROWS), (64, 2048))


@dataclass
class Preview:
    """The texts of some columns' first rows, and sentences that say what they are."""

    notes: list[str]
    columns: dict[str, list[str]] = field(default_factory=dict)
    total: int | None = None


def as_text(plan: Plan) -> str:
    """A line for each column, with its type and first values; then the plan."""
    found = preview(plan)
    shown = plan.schema.select(_ends(plan.schema.names, _COLUMNS))
    labels = [printable(str(column), _LINE_WIDTH // 2) for column in shown]
    width = max(map(len, labels), default=0)
    columns = [
        printable(f"  {label:{width}}  {', '.join(found.columns.get(name, ()))}", _LINE_WIDTH)
        for label, name in zip(labels, shown.names, strict=True)
    ]
    nodes = [f"  {line}" for line in _plan_lines(plan)]
    lines = [f"View {_size(plan, found)}", *columns, *found.notes, "Plan:", *nodes]
    return "\n".join(line.rstrip() for line in lines)


def as_html(plan: Plan) -> str:
    found = preview(plan)
    parts = [html.heading("View", _size(plan, found))]
    if found.columns:
        types = [plan.schema[name].type for name in found.columns]
        names, rows = [*map(printable, found.columns)], zip(*found.columns.values(), strict=True)
        parts.append(html.table(names, rows, [*map(is_number, types)], [*map(describe, types)]))
    listed = plan.schema.select(_ends(plan.schema.names, _LISTED_COLUMNS))
    schema = html.table(
        ["column", "type"], [(printable(c.name), describe(c.type)) for c in listed], [False, False]
    )
    if len(listed) < len(plan.schema):
        schema += html.note(_left_out(len(plan.schema) - len(listed)))
    return html.block(
        *parts,
        *map(html.note, found.notes),
        html.folded("Schema", schema, is_open=not found.columns),
        html.folded("Plan", html.preformatted("\n".join(_plan_lines(plan))), is_open=True),
    )


def preview(plan: Plan) -> Preview:
    """What a glance shows. It says why where that is less than the first rows, and never raises."""
    names = _ends(plan.schema.names, _COLUMNS)
    try:
        found = _preview(plan, names)
    except WholePass as source:
        why = f"these rows take a pass over all of {source}"
        found = Preview([f"No preview: {why}. head().to_polars() computes them."])
    except Exception as error:  # a file may have gone, and a user's function may raise anything
        found = Preview([f"No preview: {type(error).__name__}: {error}"])
    if len(names) < len(plan.schema):
        found.notes.append(_left_out(len(plan.schema) - len(names)))
    found.notes = [printable(note, 500) for note in found.notes]
    return found


def _preview(plan: Plan, names: Sequence[str]) -> Preview:
    withheld: dict[str, str] = {}
    try:
        batch, has_ended = _first_rows(plan, names)
    except WholePass:
        _first_rows(plan, [])  # raises again if the rows themselves are what takes the pass
        for name in names:
            try:
                _first_rows(plan, [name])
            except WholePass as source:
                withheld[name] = str(source)
        batch, has_ended = _first_rows(plan, [name for name in names if name not in withheld])
    total = len(batch) if has_ended else _known_rows(plan)
    if not len(batch):
        too_far = "No preview: no row came of the first few batches. head().to_polars() reads on."
        return Preview([] if has_ended else [too_far], total=total)
    which = "" if total == len(batch) else "first "
    notes = [f"Preview of the {which}{_count(len(batch), 'row')}."]
    if withheld:
        sources = " and ".join(dict.fromkeys(withheld.values()))
        notes.append(f"Not computed, as it takes a pass over all of {sources}: ")
        notes[-1] += ", ".join(withheld) + "."
    texts = {n: [_WITHHELD] * len(batch) if n in withheld else cells(batch, n) for n in names}
    return Preview(notes, texts, total)


def _first_rows(plan: Plan, names: Sequence[str]) -> tuple[Batch, bool]:
    """Up to `ROWS` rows, and whether the plan is known to have no others."""
    for budget, size in _TRIES:
        found = Batch.empty(plan.schema, names)
        with suppress(BudgetSpent), glance(budget):
            with closing(stream(plan, names, max_rows=size)) as batches:
                for batch in batches:
                    found = Batch.concat([found, batch.slice(0, ROWS - len(found))])
                    if len(found) == ROWS:
                        return found, False
            return found, True
    return found, False


def _known_rows(plan: Plan) -> int | None:
    with suppress(BudgetSpent), glance(0):
        return row_count(plan.partitions())
    return None


def _size(plan: Plan, found: Preview) -> str:
    rows = "" if found.total is None else f"{_count(found.total, 'row')} and "
    return f"of {rows}{_count(len(plan.schema), 'column')}"


def _plan_lines(plan: Plan) -> list[str]:
    lines = ["  " * depth + printable(str(node), _LINE_WIDTH) for depth, node in plan.walk()]
    more = len(lines) - _LISTED_NODES
    return lines[:_LISTED_NODES] + [f"… {more:,} more, which explain() lists"] * (more > 0)


def _ends(names: list[str], limit: int) -> list[str]:
    """The first and the last, which is where steps put their columns."""
    return names if len(names) <= limit else names[: limit // 2] + names[-limit // 2 :]


def _left_out(count: int) -> str:
    return f"Left out from the middle: {_count(count, 'column')}."


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
