"""From a path, a glob or a folder to its files, and the columns that hive folders name."""

import glob
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from rowview.compute.files import PathLike
from rowview.errors import DataError, SchemaError
from rowview.views.formats.cells import Cells, Numbers, Parsed, parse_booleans
from rowview.views.formats.dates import YEAR_FIRST
from rowview.views.formats.text import succeeds

# What tools leave beside data. A hive folder's key may start with an underscore.
_NOT_DATA = re.compile(r"\..*|_[^=]*|~\$.*|(readme|licen[cs]e)(\.(md|txt))?|thumbs\.db", re.I)
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def find(pattern: PathLike) -> list[tuple[Path, dict[str, str]]]:
    """Each file, with the keys and values of the `key=value` folders that the search entered."""
    root = Path(pattern).expanduser().absolute()
    matches = [root]
    if not root.exists():  # a real name may hold the characters of a glob
        given = Path(pattern).expanduser()
        found = glob.glob(str(given), recursive=True)  # noqa: PTH207
        matches = [Path(match).absolute() for match in found]
        if not given.suffix:  # as in `folder/*`
            matches = [match for match in matches if not _NOT_DATA.fullmatch(match.name)]
        fixed = itertools.takewhile(lambda part: not set(part) & set("*?["), given.parts)
        root = Path(*fixed).absolute()
    files = sorted({file for match in matches for file in _files_in(match)})
    if not files:
        raise FileNotFoundError(f"No file matches {pattern}.")
    return [(file, _keys(file.relative_to(root).parts[:-1])) for file in files]


def hive_columns(files: Sequence[tuple[Path, dict[str, str]]]) -> dict[str, pa.Array]:
    """For each key, its value for each file: integers, dates or booleans if all are, else text."""
    (first, keys), *others = files
    for path, found in others:
        if differing := found.keys() ^ keys.keys():
            raise SchemaError(
                f"Only one of {first} and {path} has folders for {sorted(differing)}."
            )
    return {key: _typed([found[key] for _, found in files]) for key in keys}


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "_delta_log").exists():
        raise DataError(f"{path} is a Delta table, whose files hold deleted rows too. Use Polars.")
    inside = (each for each in path.iterdir() if not _NOT_DATA.fullmatch(each.name))
    return [file for each in inside for file in _files_in(each)]


def _keys(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


def _typed(values: list[str]) -> pa.Array:
    cells = Cells.of(values)
    for reading in (
        Numbers(pa.int64(), (), None),
        Parsed(pa.date32(), (), YEAR_FIRST),
        Parsed(pa.bool_(), (), parse_booleans),
    ):
        if succeeds(reading, cells):
            return reading(cells)
    return cells.text()
