"""Other libraries' estimators in model files, in formats that run no code when they are loaded."""

from collections.abc import Mapping
from typing import Any

from rowview.errors import ModelFileError

# Beyond skops' own list: plain holders of parameters, and boosters, whose state is their library's
# native model format.
_TRUSTED = frozenset(
    {
        "collections.OrderedDict",
        "collections.defaultdict",
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "lightgbm.sklearn.LGBMRegressor",
        "sklearn.calibration._CalibratedClassifier",
        "sklearn.calibration._SigmoidCalibration",
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRFClassifier",
        "xgboost.sklearn.XGBRFRegressor",
        "xgboost.sklearn.XGBRegressor",
    }
)


def dump(estimator: Any) -> tuple[str, bytes]:
    """The name of a format, and the estimator in it."""
    import skops.io

    try:
        return "skops", skops.io.dumps(estimator)
    except Exception as error:
        raise ModelFileError(
            f"Cannot store {type(estimator).__name__} without pickle: {error}"
        ) from error


def restore(format: str, data: bytes, custom: Mapping[str, Any]) -> Any:
    import skops.io

    if format != "skops":
        raise ValueError(f"unknown format {format!r}")
    needed = skops.io.get_untrusted_types(data=data)
    if missing := [name for name in needed if name not in _TRUSTED and name not in custom]:
        raise ModelFileError(
            "This model holds types that a crafted file could misuse. If you trust the file, name "
            f"them: load(path, custom=dict.fromkeys({missing}))"
        )
    return skops.io.loads(data, trusted=needed)
