"""How every benchmark measures: contestants take turns, and each one's median run counts."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path


def main(*cases):
    """Run the cases that the command line names, or all. Each is a function of the data folder."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("data", type=Path, help="the folder of data sets: see docs/benchmarks.md")
    parser.add_argument("cases", nargs="*", metavar="case", help=f"any of: {', '.join(by_name)}")
    arguments = parser.parse_args()
    for name in arguments.cases or by_name:
        by_name[name](arguments.data)


def timed(function):
    """The seconds that a call took, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def race(title, contestants, rounds=3):
    """Time named functions in turns, print each beside the first, and return their last results.

    The first is ours. It runs once beforehand, so that compiling is not timed.
    """
    ours = next(iter(contestants))
    contestants[ours]()
    times, results = {name: [] for name in contestants}, {}
    for _ in range(rounds):
        for name, function in contestants.items():
            results.pop(name, None)
            seconds, results[name] = timed(function)
            times[name].append(seconds)
    report(title, {name: statistics.median(seconds) for name, seconds in times.items()})
    return results


def report(title, seconds):
    """Print times, each with its ratio to the first."""
    (ours, base), *peers = seconds.items()
    others = "".join(f"; {name} {taken:.4g} s ({taken / base:.2f}x)" for name, taken in peers)
    print(f"{title}: {ours} {base:.4g} s{others}", flush=True)


def peak_megabytes(code):
    """The peak resident memory of a new Python process that runs `code`, on Linux."""
    # Unlike getrusage's, this figure does not start from the peak of the parent process.
    probe = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    output = subprocess.check_output([sys.executable, "-c", code + probe], text=True)
    return int(output.split()[-1]) * 1024 / 1e6
