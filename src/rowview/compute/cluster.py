"""Running functions on a Dask cluster. Dask does the scheduling, the retries and the moving."""

import dataclasses
import itertools
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from rowview.compute.settings import Settings, in_force, settings
from rowview.errors import ParameterError, import_extra

T = TypeVar("T")
R = TypeVar("R")


class _Parcel(Generic[T]):
    """A value that travels as bytes, and is unpickled once in each process that it reaches."""

    def __init__(self, data: bytes) -> None:
        self._data, self._lock = data, threading.Lock()
        self._opened: list[T] = []

    def open(self) -> T:
        with self._lock:
            self._opened = self._opened or [pickle.loads(self._data)]
            return self._opened[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._data,)

    def __sizeof__(self) -> int:
        return len(self._data)


def slots() -> int:
    """How many functions the cluster can run at once. One that has no workers yet counts as one."""
    return sum(settings().executor.nthreads().values()) or 1


def cluster_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """`ordered_map` on the cluster, one thread an item. `function` is sent to each worker once."""
    client, items = settings().executor, iter(items)
    chosen, parcel = _for_workers(), _send(function)
    running: deque[Any] = deque()
    ahead = 2 * slots()
    try:
        while True:
            for item in itertools.islice(items, ahead - len(running)):
                running.append(client.submit(_call, parcel, chosen, 1, (item,), pure=False))
            if not running:
                return
            yield _result(running[0])
            running.popleft()
    finally:
        client.cancel([*running, parcel])


def on_one_worker(function: Callable[[], R]) -> R:
    """Call a function on a worker, where it may use all of that worker's threads."""
    client, parcel = settings().executor, _send(function)
    future = client.submit(_call, parcel, _for_workers(), None, (), pure=False)
    try:
        return _result(future)
    finally:
        client.cancel([future, parcel])


def _for_workers() -> Settings:
    return dataclasses.replace(settings(), executor=None)


def _send(function: Callable[..., Any]) -> Any:
    """A future for the function. Unlike scattered data, a task outlives the workers holding it."""
    try:
        data = import_extra("cloudpickle", "dask").dumps(function)
    except (TypeError, pickle.PicklingError) as error:
        raise ParameterError(
            f"A step or a function cannot be sent to the workers: {error}"
        ) from error
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return settings().executor.submit(_Parcel, data, pure=False)


def _call(
    parcel: _Parcel[Callable[..., R]],
    chosen: Settings,
    threads: int | None,
    arguments: tuple[Any, ...],
) -> bytes:
    threads = threads or import_extra("distributed", "dask").get_worker().state.nthreads
    with in_force(dataclasses.replace(chosen, threads=threads)):
        # As bytes, so that Dask neither measures the result nor looks inside it for futures.
        return import_extra("cloudpickle", "dask").dumps(parcel.open()(*arguments))


def _result(future: Any) -> Any:
    return pickle.loads(future.result())
