"""How much of a factorization machine's score comes from each field and each pair of fields.

With s[f, g] the sum of x_i v[i, g] over a row's entries of field f, the pair (f, g) adds
<s[f, g], s[g, f]> to the score. Only <s[f, g] - mean, s[g, f] - mean> needs both fields: the rest
changes with one of them alone, and counts as that field's own effect.
"""

import numpy as np
import polars as pl
import scipy.sparse as sp

from rowview.compute.kernels import Array
from rowview.errors import DataError
from rowview.factorization.fm_encoding import Encoding, Rows
from rowview.factorization.fm_layout import LINEAR, Shape
from rowview.schema import Batch
from rowview.views.running import map_batches
from rowview.views.view import View

_BATCH_FLOATS = 1 << 22


def measure(rows: View, encoding: Encoding, table: Array, shape: Shape) -> pl.DataFrame:
    """Each part's standard deviation, from one pass for the means and one for the rest."""
    fields, columns = len(encoding.names), [reader.name for reader in encoding.readers]
    limit = max(1, _BATCH_FLOATS // (shape.outputs * fields * fields * (shape.rank + 1)))

    def sums(batch: Batch) -> tuple[Array, Array]:
        return _field_sums(encoding.encode(batch), fields, table, shape)

    count, alone_mean, facing_mean = 0, np.zeros(()), np.zeros(())
    for alone, facing in map_batches(rows.plan, columns, sums, max_rows=limit, title="Measuring"):
        count += len(alone)
        alone_mean, facing_mean = alone_mean + alone.sum(axis=0), facing_mean + facing.sum(axis=0)
    if not count:
        raise DataError("Importances are measured over rows, and there are none.")
    alone_mean, facing_mean = alone_mean / count, facing_mean / count

    def moments(batch: Batch) -> Array:
        alone, facing = sums(batch)
        facing -= facing_mean
        parts = np.einsum("rfcgk,rgcfk->rcfg", facing, facing)
        own = alone - alone_mean + np.einsum("rfcgk,gcfk->rfc", facing, facing_mean)
        parts[..., range(fields), range(fields)] = own.transpose(0, 2, 1)
        return np.stack([parts.sum(axis=0), np.square(parts).sum(axis=0)]) / count

    found = map_batches(rows.plan, columns, moments, max_rows=limit, title="Measuring")
    means, squares = sum(found, np.zeros(()))
    deviations = np.sqrt(np.maximum(squares - means**2, 0).mean(axis=0))
    pairs = zip(*(np.triu_indices(fields) if shape.rank else np.diag_indices(fields)), strict=True)
    names = encoding.names
    parts = [(names[f], None if f == g else names[g], deviations[f, g]) for f, g in pairs]
    schema = {"field": pl.String, "partner": pl.String, "importance": pl.Float64}
    return pl.DataFrame(parts, schema, orient="row").sort(
        -pl.col("importance"), maintain_order=True
    )


def _field_sums(rows: Rows, fields: int, table: Array, shape: Shape) -> tuple[Array, Array]:
    """Each field's linear terms and inner pairs, (rows, f, outputs), and s, (rows, f, outputs, g,
    rank), which is zero where g is f."""
    count, entries = len(rows.offsets) - 1, rows.entries
    slots, places = np.unique(entries["slot"], return_inverse=True)
    lines = np.repeat(np.arange(count) * fields, np.diff(rows.offsets)) + entries["field"]
    x = sp.csr_array(
        (entries["value"].astype(float), (lines, places)), (count * fields, len(slots))
    )
    records, own = table[slots], range(fields)
    size = shape.outputs * shape.fields * shape.rank
    vectors = records[..., : shape.fields * shape.rank].reshape(len(slots), size)
    inner = (count, fields, shape.outputs, shape.fields, shape.rank)
    facing, selves = (
        np.broadcast_to(found.reshape(inner), (*inner[:3], fields, shape.rank))
        for found in (x @ vectors, x.power(2) @ np.square(vectors))
    )
    within = (np.square(facing[:, own, :, own]) - selves[:, own, :, own]).sum(axis=-1) / 2
    facing = facing.copy()
    facing[:, own, :, own] = 0
    return (x @ records[..., LINEAR]).reshape(inner[:3]) + within.transpose(1, 0, 2), facing
