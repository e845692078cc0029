import io
import threading
import time

import pytest

import rowview as rv
from rowview.compute import progress
from rowview.compute.settings import require_memory, settings
from rowview.compute.threads import Team, ordered_map
from rowview.errors import ParameterError, TooLargeError


def test_items_run_at_once_and_come_in_order():
    meeting = threading.Barrier(3, timeout=60)
    with rv.using(threads=3):
        assert list(ordered_map(lambda i: (meeting.wait(), i)[1], range(9))) == list(range(9))


def test_read_ahead_is_bounded_and_closing_leaves_no_thread():
    before, items = set(threading.enumerate()), iter(range(1000))
    with rv.using(threads=3):
        results = ordered_map(str, items)
        assert next(results) == "0"
        results.close()
    assert next(items) == 4
    assert set(threading.enumerate()) <= before


def test_pools_never_nest_and_other_settings_reach_the_workers():
    with rv.using(threads=2, memory=123), Team() as team:
        assert team.map(lambda _: (settings().threads, settings().memory), "ab") == [(1, 123)] * 2


def test_an_error_on_a_worker_reaches_the_caller():
    with rv.using(threads=2), pytest.raises(ZeroDivisionError):
        list(ordered_map(lambda i: 1 / i, [2, 1, 0]))


@pytest.mark.parametrize("threads", [0, -1, 1.5, "2"])
def test_bad_settings_are_refused(threads):
    with pytest.raises(ParameterError, match="threads"), rv.using(threads=threads):
        pass


def test_what_cannot_fit_is_refused_with_the_bytes():
    with pytest.raises(TooLargeError, match="1,000,000,000,000,000 bytes"):
        require_memory(10**15, "The model", "Lower the rank.")


@pytest.mark.parametrize(
    ("is_terminal", "quiet", "shown"), [(True, 0, True), (True, 3600, False), (False, 0, False)]
)
def test_only_long_work_on_a_terminal_shows_a_bar(monkeypatch, is_terminal, quiet, shown):
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: is_terminal})()
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet)
    with progress.Progress("Fitting", 10) as bar:
        bar.advance(5)
    assert ("Fitting" in screen.getvalue()) == shown


def test_a_workers_own_pass_stops_with_the_pool():
    started, done = threading.Event(), []

    def work(item):
        if item == "fails":
            started.wait()
            raise KeyboardInterrupt
        for _ in ordered_map(time.sleep, [0.01] * 2000):
            started.set()
        done.append(item)

    with rv.using(threads=2), pytest.raises(KeyboardInterrupt):
        list(ordered_map(work, ["fails", "long"]))
    assert not done
