"""What scikit-learn expects from `transform`: a matrix, or the frame that `set_output` chose."""

from typing import TYPE_CHECKING, Any

import polars as pl
import sklearn

from rowview.errors import ParameterError, import_extra
from rowview.schema import Batch, matrices
from rowview.views import exports
from rowview.views.frames import to_polars
from rowview.views.running import collect
from rowview.views.tables import is_pandas
from rowview.views.view import View

if TYPE_CHECKING:
    from rowview.steps.estimator import Estimator

CONTAINERS = ("default", "pandas", "polars")


def convert(fitted: "Estimator", result: View, given: Any, outputs: Batch | None = None) -> Any:
    """The features in `result`, or in `outputs` if they are there, for data `given` as no view."""
    chosen = getattr(fitted, "_sklearn_output_config", {})
    container = chosen.get("transform", sklearn.get_config()["transform_output"])
    if fitted.returns_frame:
        as_pandas = container == "pandas" or (
            container == "default" and is_pandas(given, "DataFrame")
        )
        is_one_step = fitted.leaves() == [fitted]
        if (
            outputs is not None
            and is_one_step
            and isinstance(given, pl.DataFrame)
            and not as_pandas
        ):
            return given.with_columns(to_polars(outputs.to_arrow()))  # which copies nothing
        return result.to_pandas() if as_pandas else result.to_polars()

    names = fitted.feature_columns(fitted.inputs_)
    if outputs is not None and not all(name in outputs.columns for name in names):
        outputs = None
    if container == "default":
        if outputs is None:
            return exports.to_matrix(result.plan, names)
        return matrices.stack_rows([matrices.to_matrix(outputs, names)])
    if any(getattr(result.schema[name].type, "sparse", False) for name in names):
        raise ParameterError(
            f"{type(fitted).__name__} gives sparse data, which a {container} frame cannot hold. "
            "Use set_output(transform='default'), or pass a view."
        )
    # Column by column, as one matrix would give them all one type.
    rows = collect(result.plan, names, title="Computing") if outputs is None else outputs
    columns = [column for name in names for column in matrices.to_matrix(rows, [name]).T]
    header = fitted.get_feature_names_out().tolist()
    if container == "polars":
        listed = [c.tolist() if c.dtype == object else c for c in columns]
        return pl.DataFrame(listed, header, orient="col")
    index = given.index if is_pandas(given, "DataFrame") or is_pandas(given, "Series") else None
    frame = import_extra("pandas", "pandas").DataFrame(dict(enumerate(columns)), index)
    return frame.set_axis(header, axis=1)
