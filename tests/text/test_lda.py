import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from sklearn.model_selection import GridSearchCV

import rowview as rv
from rowview.errors import DataError, ModelFileError, ParameterError, SchemaError, TooLargeError
from tests.support import assert_sklearn_accepts

SUBJECTS = [
    "cat dog horse sheep goat mouse",
    "bank loan money credit debt coin",
    "rain snow wind cloud storm frost",
    "bread soup cheese rice apple cake",
]


def planted(documents=1500, topics=6, words=120, length=40, prior=0.1, seed=0):
    rng = np.random.default_rng(seed)
    phi = rng.dirichlet(np.full(words, 0.05), topics)
    theta = rng.dirichlet(np.broadcast_to(prior, topics), documents)
    return sp.csr_array(rng.multinomial(length, theta @ phi)), phi, theta


def matched(model, phi):
    """The model's topic for each planted one, and the worst total variation between them."""
    found = model.components_ / model.components_.sum(axis=1, keepdims=True)
    distances = np.abs(phi[:, None] - found).sum(axis=2) / 2
    rows, order = linear_sum_assignment(distances)
    return order, distances[rows, order].max()


@pytest.fixture(scope="module")
def texts():
    rng = np.random.default_rng(0)
    return [
        f"The report of {' '.join(rng.choice(SUBJECTS[i % 4].split(), 8))} isn't 12 once{i}"
        for i in range(200)
    ]


@pytest.fixture(scope="module")
def fitted():
    X, phi, theta = planted()
    return rv.LDA(n_components=6).fit(X), X, phi, theta


@pytest.mark.parametrize("seed", range(5))
def test_planted_topics_and_proportions_are_recovered(seed):
    X, phi, theta = planted(seed=seed)
    model = rv.LDA(n_components=6, random_state=seed)
    found = model.fit_transform(X)
    order, distance = matched(model, phi)
    assert distance < 0.06
    assert np.abs(found[:, order] - theta).mean() < 0.03
    assert found.dtype == np.float32
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-5)


def test_documents_of_two_or_three_words_are_enough():
    for length in (2, 3):
        X, phi, _ = planted(20_000, topics=4, length=length, prior=0.05)
        assert matched(rv.LDA(n_components=4).fit(X), phi)[1] < 0.15


def test_a_handful_of_documents_is_enough():
    texts = ["cats chase mice", "mice flee cats", "banks lend money", "money leaves banks"]
    for seed in range(5):
        first, second, third, fourth = rv.LDA(n_components=2, random_state=seed).fit_transform(
            texts
        )
        assert first.argmax() == second.argmax() != third.argmax() == fourth.argmax()
        assert first.max() > 0.7


def test_a_corpus_sorted_by_subject_is_learnt_as_well():
    X, phi, theta = planted(6000)
    model = rv.LDA(n_components=6).fit(X[np.argsort(theta.argmax(axis=1))])
    assert matched(model, phi)[1] < 0.04


def test_the_document_prior_is_learnt_or_given():
    prior = np.array([0.6, 0.3, 0.1, 0.1])
    X, phi, _ = planted(4000, topics=4, prior=prior)
    model = rv.LDA(n_components=4).fit(X)
    np.testing.assert_allclose(model.doc_topic_prior_[matched(model, phi)[0]], prior, atol=0.08)
    for given in (0.5, [1, 2, 3, 4]):
        model = rv.LDA(n_components=4, doc_topic_prior=given, max_iter=5).fit(X)
        np.testing.assert_array_equal(model.doc_topic_prior_, np.broadcast_to(given, 4))


@pytest.mark.parametrize(("length", "bias"), [(10, 0.8), (40, 1.05), (300, 1.6)])
def test_the_learnt_priors_bias_costs_next_to_nothing(length, bias):
    X, phi, theta = planted(2500, length=length)
    learnt, told = (rv.LDA(n_components=6, doc_topic_prior=p).fit(X[500:]) for p in ("auto", 0.1))
    assert learnt.doc_topic_prior_.mean() == pytest.approx(0.1 * bias, rel=0.1)
    assert learnt.perplexity(X[:500]) < 1.003 * told.perplexity(X[:500])
    errors = [np.abs(m.transform(X)[:, matched(m, phi)[0]] - theta).mean() for m in (learnt, told)]
    assert errors[0] < 1.05 * errors[1]


def test_components_are_expected_counts_plus_the_prior():
    X = planted()[0] * 0.3
    model = rv.LDA(n_components=6, topic_word_prior=0.5, max_iter=3).fit(X)
    np.testing.assert_allclose(model.components_.sum(axis=0), X.sum(axis=0) + 6 * 0.5, rtol=1e-4)


def test_it_stops_when_the_fit_levels_off(fitted):
    model, X, *_ = fitted
    assert len(model.history_) == model.n_iter_ < 60
    longer = rv.LDA(n_components=6, tol=0, max_iter=80).fit(X)
    assert longer.n_iter_ == 80
    assert model.perplexity(X) < 1.003 * longer.perplexity(X)


def test_validation_rows_are_scored_after_each_pass():
    X = planted()[0]
    model = rv.LDA(n_components=6).fit(X[300:], validation=X[:300])
    assert model.history_["validation_loss"][-1] == pytest.approx(-model.score(X[:300]), rel=1e-5)


def test_a_fit_is_the_same_on_any_threads_in_any_batches_and_from_disk():
    X = planted(5000, words=5000, length=150)[0]  # enough for several pieces in a step
    step = rv.LDA(n_components=70, max_iter=2)
    expected = step.fit(X).components_
    for settings in ({"threads": 1}, {"threads": 3, "batch_rows": 700, "memory": 1}):
        with rv.using(**settings):
            np.testing.assert_array_equal(step.fit(X).components_, expected)
    assert not np.array_equal(step.set_params(random_state=1).fit(X).components_, expected)


def test_a_corpus_of_many_windows_and_blocks_counts_every_word_once(monkeypatch):
    monkeypatch.setattr("rowview.text.lda_corpus._WINDOW_ENTRIES", 30_000)
    monkeypatch.setattr("rowview.text.lda_corpus._BLOCK_ENTRIES", 3000)
    X, phi, theta = planted(8000)
    model = rv.LDA(n_components=6).fit(X[np.argsort(theta.argmax(axis=1))])
    assert matched(model, phi)[1] < 0.04
    counts = model.components_.sum(axis=0) - 6 * model.topic_word_prior_
    np.testing.assert_allclose(counts, X.sum(axis=0), rtol=1e-4, atol=1e-4)


def test_partial_fit_learns_from_a_stream():
    X, phi, _ = planted(6000)
    model = rv.LDA(n_components=6).partial_fit(X[:200])
    first = matched(model, phi)[1]
    for start in range(200, 6000, 100):
        model.partial_fit(X[start : start + 100])
    assert matched(model, phi)[1] < 0.7 * first < 0.1
    assert model.n_tokens_ == pytest.approx(X.sum())


def test_a_stream_gets_past_a_batch_with_no_known_word(texts):
    model = rv.LDA(n_components=2, max_iter=1).partial_fit(texts)
    before = model.components_.copy()
    np.testing.assert_array_equal(model.partial_fit(["unseen", ""]).components_, before)


def test_warm_start_goes_on_from_the_same_topics(fitted):
    _, X, phi, _ = fitted
    model = rv.LDA(n_components=6, warm_start=True).fit(X[:200])
    order, before = matched(model, phi)
    again, after = matched(model.set_params(max_iter=2, random_state=5).fit(X), phi)
    assert after < before
    assert again.tolist() == order.tolist()
    with pytest.raises(ParameterError, match="from 6 topics to 7"):
        model.set_params(n_components=7).fit(X)


def test_weights_say_how_often_a_document_counts():
    X = planted(300)[0]
    weights = np.arange(300) % 3
    model = rv.LDA(n_components=6, max_iter=3).fit(X, sample_weight=weights)
    counts = model.components_.sum(axis=0) - 6 * model.topic_word_prior_
    np.testing.assert_allclose(counts, weights @ X, rtol=1e-4, atol=1e-4)
    assert model.score(X, sample_weight=np.arange(300) < 9) == pytest.approx(model.score(X[:9]))


def test_text_takes_sample_weights():
    texts, weights = ["cats chase mice", "banks lend"], [1, 3]
    model = rv.LDA(n_components=2, max_iter=2).fit(texts, sample_weight=weights, validation=texts)
    assert model.n_tokens_ == 9
    assert model.partial_fit(texts, sample_weight=weights).n_tokens_ == 18


def test_text_alone_gives_readable_topics(texts):
    rows = rv.view({"id": range(200), "text": texts})
    model = rv.LDA(n_components=4).fit(rows)
    assert set(model.words_.to_pylist()) == set(" ".join(SUBJECTS).split())
    top = model.topics(6)
    assert top.columns == ["topic", "word", "weight"]
    groups = top.group_by("topic", maintain_order=True).agg("word", "weight")
    assert sorted(map(sorted, groups["word"])) == sorted(sorted(s.split()) for s in SUBJECTS)
    for weights in groups["weight"].to_list():
        assert weights == sorted(weights, reverse=True)
        assert 0.95 < sum(weights) < 1
    names = [f"{k}: {', '.join(words[:3])}" for k, words in enumerate(groups["word"])]
    assert model.transform(rows).schema["topics"].slot_names == names
    served = model.predictor()({"text": texts[0]})["topics"]
    shares = list(served.values()) if isinstance(served, dict) else served
    np.testing.assert_allclose(shares, model.transform(texts[:1])[0], rtol=1e-6)


def test_a_chain_reads_the_counts_and_not_the_text(texts):
    model = rv.chain(rv.NGrams(), rv.LDA(n_components=4))
    assert model.fit_transform(texts).shape == (200, 4)
    assert model.leaves()[-1].inputs_.names == ["ngrams"]
    assert "the" in model.leaves()[-1].topics()["word"]


def test_matrices_and_frames_of_counts_give_one_model():
    X = planted(200, words=12)[0]
    frame = pl.DataFrame(X.toarray(), [f"w{i}" for i in range(12)])
    blanks = frame.select(pl.all().replace(0, None))
    sparse, *others = (rv.LDA(n_components=3).fit(x) for x in (X, X.toarray(), frame, blanks))
    for other in others:
        np.testing.assert_array_equal(other.components_, sparse.components_)
    slot = sparse.components_[0].argmax()
    assert sparse.topics(1)["word"][0] == f"features_{slot}"
    assert others[1].topics(1)["word"][0] == f"w{slot}"


def test_empty_documents_get_the_prior():
    model = rv.LDA(n_components=2, doc_topic_prior=[1, 3])
    found = model.fit_transform(["a b", "", "c", None])
    np.testing.assert_allclose(found[[1, 3]], [[0.25, 0.75]] * 2)
    np.testing.assert_allclose(model.transform(["unseen"]), [[0.25, 0.75]])
    for nothing in (np.zeros((3, 4)), sp.csr_array(([0.0], [1], [0, 1]), (1, 4))):
        with pytest.raises(DataError, match="no rows to learn from"):
            model.fit(nothing)


def test_no_document_is_truncated():
    halves = np.kron(np.eye(2), np.ones(20_000))
    model = rv.LDA(n_components=2).fit(np.repeat(halves * 3, 4, axis=0))
    first = model.transform(halves[:1]).argmax()
    assert model.transform([[1, 3] @ halves])[0, first] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1e10])
@pytest.mark.parametrize("prior", [1e-6, "auto", 1e6])
def test_extreme_counts_and_priors_stay_finite(scale, prior, tmp_path):
    X = planted(200)[0] * scale
    word_prior = 0.05 if prior == "auto" else prior
    step = rv.LDA(n_components=3, doc_topic_prior=prior, topic_word_prior=word_prior, max_iter=20)
    np.testing.assert_allclose(step.fit_transform(X).sum(axis=1), 1, rtol=1e-5)
    step.partial_fit(X).save(tmp_path / "model.rv")
    assert np.isfinite(rv.load(tmp_path / "model.rv").perplexity(X))


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, 1e300])
@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
def test_a_bad_count_is_an_error_that_names_the_row(fitted, bad, layout):
    model, X, *_ = fitted
    X = X[:20].toarray().astype(float)
    X[13, 5] = bad
    for call in (rv.LDA().fit, model.transform, model.score, model.coherence):
        with rv.using(batch_rows=8), pytest.raises(DataError, match="in row 13, slot 5"):
            call(layout(X))


def test_a_bad_row_is_named_by_its_position_among_the_rows_given(tmp_path):
    good = pl.DataFrame({"a": np.arange(20.0), "b": 1.0})
    bad = good.with_columns(b=pl.when(pl.col("a") == 13).then(-1.0).otherwise(1.0))
    good.write_parquet(tmp_path / "1.parquet")
    bad.write_parquet(tmp_path / "2.parquet")
    files, model = rv.read(tmp_path / "*.parquet"), rv.LDA(max_iter=1).fit(good)

    def transform(rows):
        model.transform(rows).filter(pl.col("topics").arr.max() > 0).to_arrow()

    joined, fewer = rv.concat(rv.view(good), rv.view(bad)), files.filter(pl.col("a") >= 10)
    for rows, position in ((files, 33), (joined, 33), (fewer, 13)):
        for call in (rv.LDA().fit, transform, model.score, model.coherence):
            with rv.using(batch_rows=8), pytest.raises(DataError, match=f"in row {position},"):
                call(rows)
    with pytest.raises(DataError, match="in row 13,"):
        model.predictor()(bad.to_dicts())


def test_columns_that_are_not_counts_are_refused(texts):
    with pytest.raises(SchemaError, match=r'weighted by idf.*weighting="tf"'):
        rv.chain(rv.NGrams(weighting="tfidf"), rv.LDA()).fit(texts)
    with pytest.raises(SchemaError, match="either text or counts"):
        rv.LDA(["text", "n"]).fit({"text": ["a"], "n": [1]})


@pytest.mark.parametrize(
    "bad",
    [
        {"n_components": 0},
        {"doc_topic_prior": 0},
        {"doc_topic_prior": [1, 2]},
        {"doc_topic_prior": "symmetric"},
        {"doc_topic_prior": float("nan")},
        {"topic_word_prior": -1},
        {"max_iter": 0},
        {"tol": -1},
    ],
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ParameterError, match=next(iter(bad))):
        rv.LDA(**bad).fit(np.eye(3))


def test_a_model_too_large_is_refused_with_its_size():
    with pytest.raises(TooLargeError, match="bytes"):
        rv.LDA(n_components=100_000).fit(sp.eye_array(3, 1 << 30))


def test_perplexity_is_that_of_words_which_inference_did_not_see(fitted):
    model, X, phi, theta = fitted
    truth = np.exp(-(X.toarray() * np.log(theta @ phi + 1e-300)).sum() / X.sum())
    assert truth < model.perplexity(X) < 1.1 * truth
    with pytest.raises(DataError, match="too few known words"):
        model.perplexity(X[:3] * 0)


def test_a_grid_search_finds_the_count_of_topics():
    search = GridSearchCV(rv.LDA(), {"n_components": [1, 3, 6]}, cv=2).fit(planted(600)[0])
    assert search.best_params_ == {"n_components": 6}


def test_coherence_is_the_mean_npmi_of_the_top_words(fitted):
    model, X, *_ = fitted
    present, expected = X.toarray() > 0, []
    for weights in model.components_:
        top = present[:, np.argsort(-weights)[:4]].T
        pairs = [(a, b) for i, a in enumerate(top) for b in top[:i]]
        shares = np.array([[(a & b).mean(), a.mean() * b.mean()] for a, b in pairs]).T
        expected.append(np.mean(np.log(shares[0] / shares[1]) / -np.log(shares[0])))
    with rv.using(batch_rows=400):
        np.testing.assert_allclose(model.coherence(X, 4, by_topic=True), expected)
    assert model.coherence(X, 4) == pytest.approx(np.mean(expected))
    assert model.coherence(np.eye(120)) == -1
    assert model.coherence(np.ones((2, 120))) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda m: setattr(m, "components_", m.components_[:, 1:]),
        lambda m: setattr(m, "components_", m.components_ * np.nan),
        lambda m: setattr(m, "doc_topic_prior_", m.doc_topic_prior_[1:]),
        lambda m: setattr(m, "ngrams_", None),
        lambda m: m.components_.fill(1e-45),
        lambda m: m.components_.fill(3e38),
        lambda m: m.doc_topic_prior_.fill(1e-45),
        lambda m: m.doc_topic_prior_.fill(3e38),
        lambda m: setattr(m, "topic_word_prior_", -5.0),
        lambda m: setattr(m, "topic_word_prior_", "auto"),
        lambda m: setattr(m, "n_tokens_", -1.0),
    ],
)
def test_a_damaged_model_is_refused(texts, tmp_path, damage):
    model = rv.LDA(n_components=2, max_iter=1).fit(texts)
    damage(model)
    model.save(tmp_path / "model.rv")
    with pytest.raises(ModelFileError):
        rv.load(tmp_path / "model.rv")


def test_the_example_finds_the_genres_of_real_reviews():
    example = Path(__file__).parents[2] / "examples" / "topics.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    topics = [set(line.split()[1:]) for line in output.splitlines()[3::2]]
    assert len(topics) == 20
    for pair in ({"horror", "gore"}, {"funny", "comedy"}, {"series", "episode"}):
        assert any(pair <= words for words in topics)


def test_it_keeps_the_promises_of_a_step(texts):
    step = rv.LDA("text", n_components=4, max_iter=5)
    rv.testing.check_step(step, {"text": texts[:40]})
    rv.testing.check_step(step.set_params(column="counts"), {"counts": planted(40)[0]})


def test_scikit_learn_accepts_it():
    reason = "Repeating a document changes the shuffle, and so the optimum that is found."
    assert_sklearn_accepts(
        rv.LDA(n_components=3, max_iter=3),
        check_sample_weight_equivalence_on_dense_data=reason,
        check_sample_weight_equivalence_on_sparse_data=reason,
    )
