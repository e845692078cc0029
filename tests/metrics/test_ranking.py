from collections import Counter

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import ndcg_score

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError


def table(pairs):
    return pl.DataFrame(pairs, ["who", "what"], orient="row")


def random_pairs(seed, count):
    rng = np.random.default_rng(seed)
    return list(
        zip(rng.integers(0, 30, count).tolist(), (rng.zipf(1.3, count) % 40).tolist(), strict=True)
    )


def by_hand(lists, truth, k):
    """Precision, recall and MAP from their definitions, and scikit-learn's NDCG."""
    figures = []
    for user in {u for u, _ in truth}:
        wanted = {i for u, i in truth if u == user}
        hits = [i in wanted for i in list(dict.fromkeys(lists.get(user, [])))[:k]]
        precisions = [sum(hits[: n + 1]) / (n + 1) for n, hit in enumerate(hits) if hit]
        gains = hits + [0] * (k + 1 - len(hits)) + [1] * (len(wanted) - sum(hits))
        ndcg = ndcg_score([gains], [-np.arange(len(gains))], k=k)
        figures.append(
            [sum(hits) / k, sum(hits) / len(wanted), sum(precisions) / min(k, len(wanted)), ndcg]
        )
    return pytest.approx(np.mean(figures, axis=0))


def figures(report):
    return [report.precision, report.recall, report.map, report.ndcg]


def lists_of(pairs):
    return {user: [i for u, i in pairs if u == user] for user, _ in pairs}


@pytest.mark.parametrize("k", [1, 4, 50])
def test_it_equals_the_definitions(k):
    listed, truth = [p for p in random_pairs(0, 300) if p[0] > 3], random_pairs(1, 100)
    expected, frame = by_hand(lists_of(listed), truth, k), table(listed)
    ranked = frame.with_columns(rank=pl.int_range(pl.len()), score=0).reverse()
    scored = ranked.select("who", "what", score=-pl.col("rank"))
    with rv.using(batch_rows=32):
        for recommendations in (frame, ranked, rv.view(scored)):
            assert figures(rv.metrics.ranking(recommendations, table(truth), k=k)) == expected


@pytest.mark.parametrize("exclude_seen", [False, True])
def test_the_baselines(exclude_seen):
    train = [p for p in random_pairs(2, 400) if p[0] > 1]
    listed, truth = random_pairs(0, 300), random_pairs(1, 200)
    report = rv.metrics.ranking(
        table(listed), table(truth), k=5, train=table(train), exclude_seen=exclude_seen
    )
    popular = [item for item, _ in Counter(i for _, i in dict.fromkeys(train)).most_common()]
    if exclude_seen:
        listed, truth = ([p for p in pairs if p not in train] for pairs in (listed, truth))
        lists = {u: [i for i in popular if (u, i) not in train] for u in range(30)}
        assert report.buy_again is None
    else:
        lists, counts = dict.fromkeys(range(30), popular), Counter(train)
        again = {u: sorted(popular, key=lambda i: -counts[u, i]) for u in range(30)}
        assert figures(report.buy_again) == by_hand(again, truth, 5)
    assert figures(report) == by_hand(lists_of(listed), truth, 5)
    assert figures(report.popularity) == by_hand(lists, truth, 5)
    assert f"{report.popularity.ndcg:.4f}" in repr(report)


def test_repeats_count_once_and_a_user_without_a_list_scores_zero():
    truth = table([("a", 1), ("a", 1), ("b", 1), (None, 1)])
    report = rv.metrics.ranking(table([("a", 1.0), ("c", 1.0)]), truth, k=1)
    assert figures(report) == [0.5] * 4
    assert (report.users, report.rows, report.skipped) == (2, 2, 1)
    assert figures(rv.metrics.ranking(truth.clear(), truth)) == [0] * 4


def test_bad_input():
    pairs = table([(1, 1)])
    with pytest.raises(SchemaError, match=r"'who'.*text.*int64"):
        rv.metrics.ranking(pairs, table([("1", 1)]))
    with pytest.raises(DataError, match="no held-out pairs"):
        rv.metrics.ranking(pairs, pairs, train=pairs, exclude_seen=True)
    for options in ({"k": 0}, {"exclude_seen": True}, {"user": "what"}):
        with pytest.raises(ParameterError):
            rv.metrics.ranking(pairs, pairs, **options)


def test_pairs_that_a_model_scored_are_ordered_by_their_prediction():
    scored = {"user": [1, 1], "item": [1, 2], "prediction": [0.1, 0.9]}
    assert rv.metrics.ranking(scored, {"user": [1], "item": [2]}, k=1).precision == 1
