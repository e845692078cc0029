"""Compressed files, chosen by their last extension and streamed in both directions."""

import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from rowview.errors import DataError

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
EXTENSIONS = (*_CODECS, ".xz", ".zip")
ERRORS = (EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in EXTENSIONS


def inner_name(path: Path) -> Path:
    """The name of what a file holds: `a.csv` for `a.csv.gz`, and a zip archive's one member."""
    if path.suffix.lower() == ".zip" and not Path(path.stem).suffix and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return Path(_only_member(archive))
    return Path(path.stem if is_compressed(path) else path.name)


@contextmanager
def decompressed(path: Path) -> Iterator[IO[bytes]]:
    extension = path.suffix.lower()
    with path.open("rb") as file:
        if extension == ".zip":
            with zipfile.ZipFile(file) as archive:
                try:
                    member = archive.open(_only_member(archive))
                except RuntimeError as error:  # a password, or a method that Python lacks
                    raise DataError(f"Cannot read {path}: {error}. Unpack it first.") from None
                with member:
                    yield member
        elif extension == ".xz":
            with lzma.open(file) as stream:
                yield stream
        elif extension in _CODECS:
            with pa.CompressedInputStream(file, _CODECS[extension]) as stream:
                yield stream
        else:
            yield file


@contextmanager
def compressed(file: IO[bytes], name: Path) -> Iterator[Any]:
    """A stream into `file` that compresses as `name` says."""
    extension = name.suffix.lower()
    if extension == ".zip":
        with (
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
            archive.open(name.stem, "w", force_zip64=True) as member,
        ):
            yield member
    elif extension == ".xz":
        with lzma.open(file, "wb") as stream:
            yield stream
    elif extension == ".gz":  # Arrow's level, 9, takes several times as long to save 1%
        with gzip.GzipFile(name.stem, "wb", 6, file, mtime=0) as zipped:
            yield zipped
    elif extension in _CODECS:
        with pa.CompressedOutputStream(file, _CODECS[extension]) as stream:
            yield stream
    else:
        yield file


def _only_member(archive: zipfile.ZipFile) -> str:
    names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX/" not in n]
    if len(names) != 1:
        raise DataError(
            f"{archive.filename} holds {len(names)} files, not one. Unpack it and read the folder."
        )
    return names[0]
