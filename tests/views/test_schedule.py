import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowview.views import schedule


@given(st.lists(st.integers(0, 50), max_size=60), st.integers(1, 400), st.integers(0, 2**70))
def test_windows_hold_each_chunk_once_and_keep_to_their_size(sizes, window, seed):
    found = list(schedule.mixed_windows(sizes, window, seed))
    assert sorted(i for chunks, _ in found for i in chunks) == list(range(len(sizes)))
    for chunks, order in found:
        assert len(order) <= window or len(chunks) == 1
        assert sorted(order) == list(range(sum(sizes[i] for i in chunks)))


def test_each_window_draws_evenly_from_all_of_the_data():
    for chunks in schedule.windows([1] * 100, 10, seed=3):
        assert (chunks // 10).tolist() == list(range(10))


@pytest.mark.parametrize("count", [1, 5, 4097, 100_003])
def test_a_permutation_can_be_had_in_pieces(count):
    pieces = [range(count // 3), range(count // 3, count)]
    found = np.concatenate([schedule.permuted(piece, count, 1) for piece in pieces])
    np.testing.assert_equal(np.sort(found), np.arange(count))


@pytest.mark.parametrize(
    "permute", [schedule.permutation, lambda n, seed: schedule.permuted(range(n), n, seed)]
)
def test_where_a_row_lands_says_nothing_of_its_origin_or_its_neighbour(permute):
    order = permute(200_000, 9) // 10_000
    for other in (np.arange(200_000) // 10_000, np.roll(order, 1)):
        counts = np.bincount(order * 20 + other)
        assert 260 < ((counts - 500) ** 2 / 500).sum() < 470  # 361 +- 27 if uniform


def test_orders_never_change():
    found = [schedule.permutation(6, 0), schedule.permuted(range(6), 6, 0)]
    assert [order.tolist() for order in found] == [[3, 5, 1, 0, 2, 4], [3, 2, 0, 5, 4, 1]]
