"""File formats, chosen by extension."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rowview.compute.files import PathLike, replacing
from rowview.errors import ParameterError
from rowview.views.formats.files import Files
from rowview.views.formats.ipc import ArrowFiles
from rowview.views.formats.parquet import ParquetFiles
from rowview.views.plan import Plan

_FORMATS: dict[str, type[Files]] = {
    extension: format for format in (ParquetFiles, ArrowFiles) for extension in format.extensions
}


def read(where: PathLike | Iterable[PathLike], **options: Any) -> Plan:
    patterns = [where] if isinstance(where, str | os.PathLike) else list(where)
    paths = [path for pattern in patterns for path in _matches(pattern)]
    formats = {_format_of(path) for path in paths}
    if len(formats) != 1:
        raise ParameterError(f"Expected files of one format, and {where} gives {len(formats)}.")
    return formats.pop()(paths, **options)


def write(plan: Plan, path: PathLike, **options: Any) -> None:
    format = _format_of(Path(path))
    with replacing(path) as temporary:
        format.write(plan, temporary, **options)


def _matches(pattern: PathLike) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.exists():  # a real name may hold the characters of a glob
        return [path.absolute()]
    if matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207
        return [Path(match).absolute() for match in matches]
    raise FileNotFoundError(f"No file matches {pattern}.")


def _format_of(path: Path) -> type[Files]:
    if (format := _FORMATS.get(path.suffix.lower())) is None:
        raise ParameterError(f"Cannot tell the format of {path.name}. Known: {' '.join(_FORMATS)}")
    return format
