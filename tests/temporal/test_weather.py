import re
import runpy
from pathlib import Path


def test_the_example_beats_the_seasonal_naive_forecast(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "weather.py", run_name="__main__")
    output = capsys.readouterr().out
    figures = dict(re.findall(r"^(\w+) +([\d.]+)$", output, re.MULTILINE))
    assert float(figures["mae"]) < 0.75 * float(figures["naive_mae"])
    assert "shape: (72, 4)" in output
