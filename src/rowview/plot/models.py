"""What a fitted model has learnt, and how it got there."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError, require_count
from rowview.plot.canvas import Axes, axes, literal, pyplot, step_with
from rowview.steps.chain import chain
from rowview.steps.estimator import Estimator

_PANELS_ACROSS = 4
_MOST_TOPICS = 20


def topics(model: Estimator, n: int = 10, *, which: Sequence[int] | None = None) -> Array:
    """The `n` likeliest words of each topic, as bars. It returns the axes, one for each topic.

    Args:
        which: The topics to draw. By default all, or the first 20 under a title that says so.
    """
    panels = step_with(model, "topics", "an LDA").topics(n).partition_by("topic")
    chosen = range(min(len(panels), _MOST_TOPICS)) if which is None else list(which)
    if not chosen or not set(chosen) <= set(range(len(panels))):
        raise ParameterError(f"which lists topics from 0 to {len(panels) - 1}, not {which!r}.")
    across = min(len(chosen), _PANELS_ACROSS)
    down = -(-len(chosen) // across)
    size = (2.5 * across, down * (0.8 + 0.19 * len(panels[0])))
    figure = pyplot().figure(figsize=size, layout="constrained")
    figure.get_layout_engine().set(hspace=0.08, wspace=0.05)
    for place, topic in enumerate(chosen, 1):
        ax, words = figure.add_subplot(down, across, place), panels[topic]
        ax.barh(range(len(words)), words["weight"], tick_label=[*map(literal, words["word"])])
        ax.set(title=f"Topic {topic}", ylim=(len(words) - 0.4, -0.6))
        ax.locator_params(axis="x", nbins=3)
        ax.tick_params(axis="y", length=0)
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Probability of the word in its topic", fontsize="medium")
    if which is None and len(chosen) < len(panels):
        figure.suptitle(f"The first {len(chosen)} of {len(panels):,} topics")
    return np.array(figure.axes, object)


def loss(model: Estimator, *, ax: Axes | None = None) -> Axes:
    """The training loss in each pass of a fit, and the validation loss where there was one."""
    step = step_with(model, "history_", "a model that keeps a history_")
    ax = axes(ax, 5.5, 3.4)
    for part in ("training", "validation"):
        passes, losses = step.history_.select("pass", f"{part}_loss").drop_nulls()
        if len(passes):
            ax.plot(passes, losses, marker="o" if len(passes) <= 40 else "", ms=3, label=part)
    if step.n_iter_ < len(step.history_):
        ax.axvline(step.n_iter_, color="gray", linestyle=":", label="pass kept")
    ax.set(title=type(step).__name__, xlabel="Pass", ylabel="Loss")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def interactions(model: Estimator, data: Any, n: int = 12, *, ax: Axes | None = None) -> Axes:
    """How much each pair of fields moves a factorization machine's score, over the rows of `data`.

    It draws the `n` fields with the strongest pairs. The diagonal gives a field's own effect, and
    has no colour, as that would drown the pairs'.
    """
    n = require_count("n", n, 2)
    step = step_with(model, "importances", "a factorization machine")
    if earlier := model.leaves()[: model.leaves().index(step)]:
        data = chain(*earlier).transform(model.view_of(data))
    parts = step.importances(data)
    pairs = parts.drop_nulls("partner")
    if pairs.is_empty():
        raise DataError("There are no interactions: they take two fields, and n_components > 0.")
    fields = [*dict.fromkeys(name for pair in pairs.rows() for name in pair[:2])][:n]
    matrix = np.zeros((len(fields), len(fields)))
    for field, partner, importance in parts.with_columns(pl.coalesce("partner", "field")).rows():
        if field in fields and partner in fields:
            i, j = fields.index(field), fields.index(partner)
            matrix[i, j] = matrix[j, i] = importance

    ax = axes(ax, 3.2 + 0.5 * len(fields), 1.8 + 0.5 * len(fields))
    coloured = np.ma.masked_array(matrix, np.eye(len(fields), dtype=bool))
    image = ax.imshow(coloured, cmap="Blues", vmin=0)
    digits = int(np.clip(2 - np.floor(np.log10(matrix.max() or 1)), 0, 3))
    for (i, j), value in np.ndenumerate(matrix):
        colour = "dimgray" if i == j else "white" if image.norm(value) > 0.6 else "black"
        ax.text(j, i, f"{value:.{digits}f}", color=colour, ha="center", va="center", size="small")
    names = [literal(field) for field in fields]
    ax.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    ax.figure.colorbar(image, ax=ax, label="Standard deviation of the pair's term", shrink=0.8)
    return ax
