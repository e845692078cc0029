"""Where work runs. Settings apply when rows are pulled, and are never part of a model."""

import ctypes
import dataclasses
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Integral
from pathlib import Path
from typing import Any

from rowview.errors import NoGpuError, ParameterError, TooLargeError, import_extra


@dataclasses.dataclass(frozen=True)
class Settings:
    threads: int
    memory: int
    batch_rows: int
    device: str = "cpu"
    executor: Any = None


_chosen: ContextVar[Settings] = ContextVar("rowview.settings")


def settings() -> Settings:
    """The settings in force."""
    return _chosen.get(None) or _defaults()


def on_gpu() -> bool:
    """Whether a step that has a GPU form is to use it."""
    return settings().device == "cuda"


@contextmanager
def using(
    *,
    threads: int | None = None,
    device: str | None = None,
    executor: Any = None,
    memory: int | None = None,
    batch_rows: int | None = None,
) -> Iterator[None]:
    """Choose where the work inside a `with` block runs.

    Args:
        threads: Threads that compute batches. The default is one for each usable core.
        device: "cpu", or "cuda" for the steps that have a GPU form. That is an error if this
            machine has no GPU.
        executor: A `dask.distributed.Client`. Its workers then compute the views that read files.
        memory: Bytes of rows that caches may hold before they spill to disk. The default is a
            quarter of the machine's memory.
        batch_rows: The most rows in a batch. Batches are also bounded in bytes.
    """
    changes: dict[str, Any] = {}
    if executor is not None:
        if not isinstance(executor, import_extra("distributed", "dask").Client):
            raise ParameterError(f"executor must be a dask.distributed.Client, not {executor!r}.")
        changes["executor"] = executor
    if device is not None:
        if device not in ("cpu", "cuda"):
            raise ParameterError(f'device must be "cpu" or "cuda", not {device!r}.')
        if device == "cuda":
            require_gpu()
        changes["device"] = device
    for name, value in {"threads": threads, "memory": memory, "batch_rows": batch_rows}.items():
        if value is None:
            continue
        if not isinstance(value, Integral) or int(value) < 1:
            raise ParameterError(f"{name} must be a positive integer, not {value!r}.")
        changes[name] = int(value)
    with in_force(dataclasses.replace(settings(), **changes)):
        yield


@contextmanager
def in_force(chosen: Settings) -> Iterator[None]:
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


@functools.cache
def require_gpu() -> None:
    """Ask NVIDIA's driver itself, as torch and CuPy are each needed only by some steps."""
    fix = 'Run this on a machine with an NVIDIA GPU, or use device="cpu".'
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError as error:
        raise NoGpuError(f"A GPU was asked for, but there is no CUDA driver. {fix}") from error
    if status := driver.cuInit(0):
        raise NoGpuError(
            f"A GPU was asked for, but the CUDA driver finds none to use (error {status}). {fix}"
        )


@functools.cache
def machine_memory() -> int:
    """Bytes of memory in this machine, or in this container if it has a limit."""
    import psutil

    total: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def require_memory(needed: int, what: str, fix: str) -> None:
    """Refuse, before it is allocated, something that the machine cannot hold."""
    if needed > machine_memory():
        raise TooLargeError(
            f"{what} needs {needed:,} bytes, and this machine has {machine_memory():,}. {fix}"
        )


@functools.cache
def _defaults() -> Settings:
    from joblib import cpu_count  # unlike os.cpu_count, it knows of affinity and container quotas

    return Settings(threads=cpu_count(), memory=machine_memory() // 4, batch_rows=1 << 16)
