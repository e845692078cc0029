"""Other libraries' estimators in model files, in formats that run no code when they are loaded."""

from collections.abc import Mapping
from typing import Any

from rowview.errors import ModelFileError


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
    if missing := [name for name in needed if name not in custom]:
        raise ModelFileError(
            f"This model holds types that are not known to be safe to load: {missing}. "
            "If you trust the file, pass each in load(path, custom={name: type})."
        )
    return skops.io.loads(data, trusted=needed)
