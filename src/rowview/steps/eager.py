"""What scikit-learn expects from `transform`: a matrix, or the frame that `set_output` chose."""

from typing import TYPE_CHECKING, Any

import polars as pl
import scipy.sparse as sp
import sklearn

from rowview.errors import ParameterError, import_extra
from rowview.schema import Batch, matrices
from rowview.views import exports
from rowview.views.frames import to_polars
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
    if outputs is not None and all(name in outputs.columns for name in names):
        matrix = matrices.stack_rows([matrices.to_matrix(outputs, names)])
    else:
        matrix = exports.to_matrix(result.plan, names)
    if container == "default":
        return matrix
    if sp.issparse(matrix):
        raise ParameterError(
            f"{type(fitted).__name__} gives sparse data, which a {container} frame cannot hold. "
            "Use set_output(transform='default'), or pass a view."
        )
    header = fitted.get_feature_names_out().tolist()
    if container == "polars":
        columns = matrix.T.tolist() if matrix.dtype == object else list(matrix.T)
        return pl.DataFrame(columns, header, orient="col")
    index = given.index if is_pandas(given, "DataFrame") or is_pandas(given, "Series") else None
    return import_extra("pandas", "pandas").DataFrame(matrix, index, header, copy=False)
