"""The tour, and progress bars, in a real kernel."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

TOUR = Path(__file__).parent.parent / "examples" / "tour.ipynb"


def execute(notebook, folder):
    """Each code cell's outputs."""
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def test_the_tour_is_stored_without_outputs():
    cells = nbformat.read(TOUR, 4).cells
    assert not [cell for cell in cells if cell.get("outputs") or cell.get("execution_count")]


def test_the_tour_runs_and_shows_what_it_says(tmp_path):
    outputs = [each for cell in execute(nbformat.read(TOUR, 4), tmp_path) for each in cell]
    shown = [output.data for output in outputs if "data" in output]
    pages = "".join(data.get("text/html", "") for data in shown)
    assert sum("image/png" in data for data in shown) == 6
    assert pages.count("Preview of the first 5 rows.") == 4
    assert pages.count("No preview") == pages.count("pass over all of products.parquet") == 1
    assert "sk-serial" in pages
    assert not [output for output in outputs if "Warning" in output.get("text", "")]
    report = next(data["text/plain"] for data in shown if data["text/plain"].startswith("auc"))
    assert float(report.split()[1]) > 0.88


def test_only_work_that_outlasts_the_quiet_time_shows_a_bar(tmp_path):
    sources = [
        "import rowview as rv\nfrom rowview.compute import progress\nrows = rv.view({'x': [1, 2]})",
        "progress.QUIET_SECONDS = 3600\nrows.to_polars();",
        "progress.QUIET_SECONDS = 0\nrows.to_polars();",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    _, short, long = execute(notebook, tmp_path)
    assert short == []
    assert "Computing: " in str(long)
