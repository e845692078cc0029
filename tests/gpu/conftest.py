"""These tests need a GPU or, with ROWVIEW_STAND_IN=1, only numba-cuda."""

import pytest

from tests.gpu import stand_in
from tests.gpu.devices import STANDING_IN

if STANDING_IN:
    stand_in.install()


@pytest.fixture
def warps():
    """Runs each lane on a thread of its own, as a GPU does anyway."""
    with stand_in.warps():
        yield
