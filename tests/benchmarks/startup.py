"""How long a new process takes: to import, to give a first result, and to compile once."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import main, timed

EXAMPLE = Path(__file__).parents[2] / "examples" / "reviews.py"
FIRST_RESULT = """
import rowview as rv
rows = {"text": ["A wonderful film", "Dull and far too long"] * 50, "label": ["good", "bad"] * 50}
words = rv.NGrams("text", output="words", ngram_range=(1, 2), weighting="tfidf")
rv.chain(words, rv.FMClassifier(["words"])).fit(rows).predict(rows)
"""


def seconds(*arguments, rounds=3, **options):
    def run():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, **options)

    return statistics.median(timed(run)[0] for _ in range(rounds))


def imports(_):
    print(f"import rowview: {seconds('-c', 'import rowview') - seconds('-c', 'pass'):.3f} s")
    seconds("-c", FIRST_RESULT, rounds=1)
    print(f"a first result, with kernels cached: {seconds('-c', FIRST_RESULT):.2f} s")


def compiling(_):
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "env": os.environ | {"NUMBA_CACHE_DIR": folder}}
        cold, warm = seconds(EXAMPLE, rounds=1, **options), seconds(EXAMPLE, **options)
    print(f"the README's example: {warm:.1f} s, and {cold - warm:.1f} s more to compile once")


if __name__ == "__main__":
    main(imports, compiling)
