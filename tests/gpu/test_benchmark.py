import importlib
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu


def test_every_job_of_the_benchmark_runs(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    benchmark = importlib.import_module("tests.benchmarks.gpu")
    monkeypatch.setattr(benchmark, "SCALE", 0.0005)
    monkeypatch.setattr(benchmark, "timed", lambda _: (1.0, None))
    for case in benchmark.CASES:
        case(None)
        assert "GB/s" in capsys.readouterr().out
