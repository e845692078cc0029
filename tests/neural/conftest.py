import pytest

import rowview as rv


@pytest.fixture(autouse=True)
def one_thread():
    """torch's idle threads spin, which would slow the tests that run beside these."""
    with rv.using(threads=1):
        yield
