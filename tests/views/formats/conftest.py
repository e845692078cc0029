import pytest

import rowview as rv
from rowview.views.formats import text


@pytest.fixture
def read(tmp_path):
    """Save some text or bytes under a name, and read it."""

    def read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rv.read(tmp_path / name, **options)

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few hundred bytes count as large: many blocks, and only a sample typed."""
    start = text.TextFile.__init__
    monkeypatch.setattr(text.TextFile, "__init__", lambda *given: start(*given[:4], size=64))
    monkeypatch.setattr(text, "SAMPLE_BYTES", 64)
