"""A value that is computed when first needed, by one thread."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Call it for the value. A computation that failed or was interrupted is tried again."""

    def __init__(self, compute: Callable[[], T], found: tuple[T] | None = None) -> None:
        self._compute, self._found = compute, found
        self._lock = threading.Lock()

    def __call__(self) -> T:
        with self._lock:
            if self._found is None:
                self._found = (self._compute(),)
            return self._found[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Once, (self._compute, self._found)
