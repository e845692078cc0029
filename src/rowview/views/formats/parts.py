"""Writing a folder of numbered files, each by the thread or the worker that computes its rows."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from rowview.compute.cluster import cluster_map, slots
from rowview.compute.files import PathLike, replacing_folder
from rowview.compute.progress import Progress
from rowview.views.plan import Partition, Plan
from rowview.views.spreading import Part, deal, is_remote

_PART = re.compile(r"part-\d{6}\.\w+")
_PARTITIONS_IN_A_PART = 32


def write_parts(
    plan: Plan, folder: PathLike, extension: str, write: Callable[[Plan, Path], None]
) -> None:
    """The folder appears whole or not at all. It may replace only a folder of earlier parts."""
    if (old := Path(folder).expanduser()).exists():
        strangers = (
            [p for p in old.iterdir() if not _PART.fullmatch(p.name)] if old.is_dir() else [old]
        )
        if strangers:
            raise FileExistsError(
                f"Writing the folder {folder} would delete {strangers[0]}. Name a new one."
            )
    remote = is_remote(plan)
    runs = deal(plan, 2 * slots() if remote else 1, _PARTITIONS_IN_A_PART) or [[]]
    with replacing_folder(folder) as temporary, Progress("Writing", len(runs), "parts") as progress:
        paths = [temporary / f"part-{i:06}{extension}" for i in range(len(runs))]
        job = partial(_write_part, plan, write)
        for _ in (cluster_map if remote else map)(job, zip(runs, paths, strict=True)):
            progress.advance()
        for left_by_a_dead_worker in set(temporary.iterdir()) - set(paths):
            left_by_a_dead_worker.unlink()


def _write_part(
    plan: Plan, write: Callable[[Plan, Path], None], job: tuple[Sequence[Partition], Path]
) -> None:
    write(Part(plan, job[0]), job[1])
