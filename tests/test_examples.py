import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(folder, *arguments):
    command = [sys.executable, EXAMPLES / "reviews.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_main_job_learns_the_real_reviews(tmp_path):
    output = run(tmp_path).stdout
    assert float(re.search(r"^auc +(\S+)", output, re.MULTILINE)[1]) > 0.94
    assert len(output.partition("predicts:\n")[2].splitlines()) == 5
    assert (tmp_path / "reviews.rv").exists()


def test_the_main_job_takes_a_file_of_your_own(tmp_path):
    rows = ["card is lost,cards", "loan is late,loans", "app is down,app"] * 20
    (tmp_path / "tickets.csv").write_text("\n".join(["message,team", *rows]))
    found = run(tmp_path, "tickets.csv", "--text", "message", "--label", "team")
    assert re.search(r"^micro_accuracy +1.0000", found.stdout, re.MULTILINE)
    mistaken = run(tmp_path, "tickets.csv", "--text", "mesage")
    assert mistaken.stderr.endswith("Did you mean 'message'?\n")
