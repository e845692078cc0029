"""Writing a file or a folder so that readers see the old one or the new one, whole."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from rowview.errors import DiskFullError

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a temporary path to write, and rename it to `path` if the block ends well."""
    target = _resolved(path)
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder. Name a file.")
    temporary = _beside(target)
    try:
        with needing_room(f"writing {path}", "Nothing was changed."):
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)  # first, so that private data is never readable
            yield temporary
            with temporary.open("r+b") as written:
                os.fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: PathLike) -> Iterator[Path]:
    """Give a temporary folder to fill, and put it in the place of `path` if the block ends well."""
    target = _resolved(path)
    temporary, old = _beside(target), _beside(target)
    temporary.mkdir()
    try:
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        if target.exists():  # no system call replaces a folder that holds files
            target.rename(old)
        temporary.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        if temporary.exists():
            temporary.rename(old)  # so that a worker still at its part cannot add to it
        shutil.rmtree(old, ignore_errors=True)


@contextmanager
def needing_room(doing: str, advice: str) -> Iterator[None]:
    """Say what was being written when a disk fills."""
    try:
        yield
    except OSError as error:
        if isinstance(error, DiskFullError) or error.errno not in (
            errno.ENOSPC,
            errno.EDQUOT,
            errno.EFBIG,
        ):
            raise
        raise DiskFullError(error.errno, f"The disk filled up while {doing}. {advice}") from error


def _resolved(path: PathLike) -> Path:
    target = Path(path).expanduser().resolve()  # through a link, so that the link stays
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    return target


def _beside(target: Path) -> Path:
    return target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
