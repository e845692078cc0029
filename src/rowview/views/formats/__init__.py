"""File formats, chosen by extension."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from rowview.compute.files import PathLike, replacing
from rowview.errors import ParameterError
from rowview.views.formats import compression, folders
from rowview.views.formats.csv import CsvFiles, TsvFiles
from rowview.views.formats.ctf import CtfFiles
from rowview.views.formats.files import Files
from rowview.views.formats.ipc import ArrowFiles
from rowview.views.formats.jsonl import JsonLinesFiles
from rowview.views.formats.libsvm import FfmFiles, SvmFiles
from rowview.views.formats.parquet import ParquetFiles
from rowview.views.formats.parts import write_parts
from rowview.views.plan import Plan

_TABLE: tuple[type[Files], ...] = (
    ParquetFiles,
    ArrowFiles,
    CsvFiles,
    TsvFiles,
    JsonLinesFiles,
    SvmFiles,
    FfmFiles,
    CtfFiles,
)
_FORMATS = {extension: format for format in _TABLE for extension in format.extensions}


def read(where: PathLike | Iterable[PathLike], format: str | None = None, **options: Any) -> Plan:
    patterns = (
        list(where) if isinstance(where, Iterable) and not isinstance(where, str) else [where]
    )
    if not all(isinstance(each, str | os.PathLike) for each in patterns):
        raise ParameterError("read takes paths. For data that Python holds, use rowview.view.")
    files = [file for pattern in patterns for file in folders.find(pattern)]
    paths = [path for path, _ in files]
    formats = {_format_of(path, format): path for path in paths}
    if len(formats) != 1:
        names = " and ".join(path.name for path in formats.values()) or "no files"
        raise ParameterError(f"Expected files of one format, and found {names}. Use a glob.")
    (chosen,) = formats
    _check_options(chosen.__init__, options, f"Reading {paths[0].name}")
    return chosen(paths, **options).opened(folders.hive_columns(files))


def write(plan: Plan, path: PathLike, format: str | None = None, **options: Any) -> None:
    name = Path(path)
    is_folder = os.fspath(path).endswith(("/", os.sep)) or name.is_dir()
    chosen = _format_of(name, format or "parquet" if is_folder else format)
    _check_options(chosen.write, options, f"Writing {name.name}")
    write_file = partial(_write_file, chosen, options)
    if is_folder:
        write_parts(plan, name, chosen.extensions[0], write_file)
    else:
        write_file(plan, name)


def _write_file(format: type[Files], options: Mapping[str, Any], plan: Plan, path: Path) -> None:
    with (
        replacing(path) as temporary,
        temporary.open("wb") as file,
        compression.compressed(file, path) as stream,
    ):
        format.write(plan, stream, **options)


def _format_of(path: Path, named: str | None) -> type[Files]:
    extension = compression.inner_name(path).suffix if named is None else f".{named}"
    if (format := _FORMATS.get(extension.lower())) is None:
        known = ", ".join(extension[1:] for extension in _FORMATS)
        fault = (
            f"Cannot tell the format of {path.name}" if named is None else f"{named!r} is no format"
        )
        raise ParameterError(f"{fault}. Pass format= with one of: {known}.")
    if compression.is_compressed(path) and not format.is_text:
        raise ParameterError(
            f"{path.name}: this format compresses inside the file, and cannot be read or written "
            f"as {path.suffix}. Unpack the file, or leave that extension off."
        )
    return format


def _check_options(function: Callable[..., Any], options: Mapping[str, Any], doing: str) -> None:
    parameters = inspect.signature(function).parameters.values()
    known = ["format", *(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)]
    if unknown := [name for name in options if name not in known]:
        raise ParameterError(f"{doing} has no option {unknown[0]!r}. It has: {', '.join(known)}.")
