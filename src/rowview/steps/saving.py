"""Reading a saved step or chain."""

from collections.abc import Mapping
from typing import Any

from rowview.compute.files import PathLike
from rowview.steps import archive
from rowview.steps.estimator import Estimator


def load(path: PathLike, *, custom: Mapping[str, Any] | None = None) -> Any:
    """The step or chain that `save` wrote. Nothing that the file names is unpickled or imported.

    Your own steps and functions are stored by name alone: hand them back in `custom`.
    """
    return archive.load(path, Estimator, custom or {})
