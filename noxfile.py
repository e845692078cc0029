"""`nox` runs the checks. `nox -s benchmarks -- DATA [NAME...]` times rowview beside its peers."""

import os
from pathlib import Path

import nox

PROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = "dask,examples,pandas,plot"

nox.options.sessions = ["lint", "tests"]
nox.options.reuse_venv = "yes"
nox.options.envdir = ".nox"


def install(session, *groups):
    # Compiling every installed module takes longer than compiling the ones that are imported.
    session.install(
        "--no-compile", "-e", f".[{EXTRAS}]", *nox.project.dependency_groups(PROJECT, *groups)
    )


@nox.session
def lint(session):
    """Style, types, and the floors of the house."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-logo")


@nox.session
def tests(session):
    """The tests, the examples, and every code block in the docs."""
    install(session, "test")
    session.run("pytest", *(session.posargs or ["-n", "auto", "--dist", "loadfile"]))


@nox.session
def gpu_stand_in(session):
    """The GPU's tests without a GPU: each kernel is compiled to PTX, and run on the CPU."""
    # An environment of its own, as numba-cuda replaces `numba.cuda` wherever it is installed.
    session.install("-e", ".[examples]", "hypothesis", "numba-cuda[cu13]>=0.30", "pytest")
    session.run("pytest", "tests/gpu", *session.posargs, env={"ROWVIEW_STAND_IN": "1"})


@nox.session
def postgres(session):
    """`read_sql` on the server that ROWVIEW_POSTGRES names. .ci/with-postgres starts one."""
    if "ROWVIEW_POSTGRES" not in os.environ:
        session.error("This needs a server: .ci/with-postgres nox -s postgres")
    session.install("--no-compile", "-e", ".[sql]", "hypothesis", "pytest")
    session.run("pytest", "-m", "postgres", "tests/views/test_sql.py")


@nox.session
def benchmarks(session):
    """The named scripts in tests/benchmarks, or all of them, on the data sets in a folder."""
    if not session.posargs:
        session.error("Name the data folder: nox -s benchmarks -- DATA [NAME...]")
    data, *names = session.posargs
    install(session, "benchmarks")
    folder = Path("tests/benchmarks")
    scripts = [folder / f"{name}.py" for name in names] or sorted(folder.glob("*.py"))
    for script in scripts:
        if '__name__ == "__main__"' in script.read_text():
            session.run("python", str(script), data)
