"""Where torch runs: the device and the threads that `using` chose."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rowview.compute.settings import settings
from rowview.errors import ParameterError

_lock = threading.Lock()
_users = 0
_own_count = 0


def chosen_device() -> torch.device:
    if settings().device == "cuda" and not torch.cuda.is_available():
        raise ParameterError(
            f'device="cuda" was chosen, but torch {torch.__version__} finds no GPU. '
            'Install a CUDA build of torch on a machine that has one, or use device="cpu".'
        )
    return torch.device(settings().device)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run torch on this many threads, then put back the count that the program had.

    The count belongs to the calling thread, but a new thread inherits the one that was set last.
    So only the first of several concurrent users can read the program's own.
    """
    global _users, _own_count
    with _lock:
        current = torch.get_num_threads()
        _own_count = _own_count if _users else current
        _users += 1
        if current != count:
            torch.set_num_threads(count)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _own_count != count or current != count:
                torch.set_num_threads(_own_count)
