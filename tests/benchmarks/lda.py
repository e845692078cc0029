"""LDA beside tomotopy and scikit-learn, all judged by the evaluator in this file."""

import functools
import statistics
from dataclasses import dataclass

import numba
import numpy as np
import polars as pl
import scipy.sparse as sp
import tomotopy
from harness import main, race, report, timed
from joblib import cpu_count
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.feature_extraction.text import CountVectorizer

import rowview as rv

CORPORA = {"long": ("text_20newsgroups.parquet", 2000), "short": ("lm_ptb.parquet", 5000)}
TOPICS = (20, 50, 200)


@dataclass
class Corpus:
    """Training documents, and the two halves of each test document."""

    train: sp.csr_array
    seen: sp.csr_array
    hidden: sp.csr_array

    def perplexity(self, topics, prior):
        """By document completion. Proportions come from plain EM, under the model's own prior."""
        phi = np.ascontiguousarray((topics / topics.sum(axis=1, keepdims=True)).T, np.float32)
        prior = np.full(len(topics), prior, np.float32)
        seen, hidden = ((m.indptr, m.indices, m.data) for m in (self.seen, self.hidden))
        return np.exp(-log_likelihood(seen, hidden, phi, prior) / self.hidden.sum())

    def coherence(self, topics):
        """The mean NPMI of each topic's top ten words, over the training documents."""
        present, pairs, scores = (
            sp.csc_array(self.train > 0, dtype=float),
            np.triu_indices(10, 1),
            [],
        )
        for top in np.argpartition(-topics, 10)[:, :10]:
            shares = (present[:, top].T @ present[:, top]).toarray() / present.shape[0]
            both, apart = shares[pairs] + 1e-12, np.outer(shares.diagonal(), shares.diagonal())
            scores.append(np.log(both / apart[pairs]) / -np.log(both))
        return np.mean(scores)

    def verdict(self, topics, prior):
        return f"perplexity {self.perplexity(topics, prior):.0f}, NPMI {self.coherence(topics):.3f}"


@numba.njit(fastmath=True)
def log_likelihood(seen, hidden, phi, prior):
    total = 0.0
    for d in range(len(seen[0]) - 1):
        theta = np.ones_like(prior)
        for _ in range(50):
            pull = np.zeros_like(prior)
            for i in range(seen[0][d], seen[0][d + 1]):
                row, mass = phi[seen[1][i]], np.float32(0)
                for k in range(len(row)):
                    mass += theta[k] * row[k]
                for k in range(len(row)):
                    pull[k] += seen[2][i] / mass * row[k]
            theta = prior + theta * pull
        for i in range(hidden[0][d], hidden[0][d + 1]):
            total += hidden[2][i] * np.log((theta * phi[hidden[1][i]]).sum() / theta.sum())
    return total


@functools.cache
def corpus(data, kind):
    file, tests = CORPORA[kind]
    counter = CountVectorizer(
        stop_words="english", min_df=10, max_df=0.5, token_pattern=r"[a-z]{3,}", dtype=np.float32
    )
    X = sp.csr_array(counter.fit_transform(pl.read_parquet(data / file)["text"]))
    rng = np.random.default_rng(0)
    X = X[rng.permutation(X.shape[0])]
    X = X[np.diff(X.indptr) > 1].sorted_indices()
    test, seen = X[:tests], X[:tests]
    seen.data = rng.binomial(test.data.astype(int), 0.5).astype(np.float32)
    return Corpus(X[tests:], seen, test - seen)


def token_lists(X):
    names = np.arange(X.shape[1]).astype(str).astype(object)
    rows = zip(np.split(X.indices, X.indptr[1:-1]), np.split(X.data, X.indptr[1:-1]), strict=True)
    return [names[words].repeat(counts.astype(int)).tolist() for words, counts in rows]


def gibbs(X, count, sweeps, workers):
    """tomotopy's seconds for the sweeps alone, its model, and that model's topics and prior."""
    model = tomotopy.LDAModel(k=count, seed=0)
    for words in token_lists(X):
        model.add_doc(words)
    model.train(0, workers=workers)
    seconds, _ = timed(lambda: model.train(sweeps, workers=workers))
    found = np.array([model.get_topic_word_dist(k) for k in range(count)])
    topics = np.repeat(found.min(axis=1, keepdims=True), X.shape[1], axis=1)
    topics[:, np.array(list(model.used_vocabs), int)] = found
    return seconds, model, (topics, np.array(model.alpha))


def learnt(model):
    return model.components_, model.doc_topic_prior_


def time_to_match(documents, title, count, sweeps):
    """Time tomotopy once, then the shortest of our fits that is at least as good."""
    seconds, _, theirs = gibbs(documents.train, count, sweeps, cpu_count())
    target = documents.perplexity(*theirs)
    for passes in (3, 4, 5, 6, 8, 10, 15, 20, 40):
        step = rv.LDA(n_components=count, max_iter=passes)
        if (reached := documents.perplexity(*learnt(step.fit(documents.train)))) <= target:
            break
    ours = statistics.median(timed(lambda: step.fit(documents.train))[0] for _ in range(3))
    report(f"{title}, {count} topics", {"rowview": ours, "tomotopy": seconds})
    print(f"  {passes} passes: {reached:.0f}; {sweeps} sweeps: {target:.0f}", flush=True)


def long(data):
    for count in TOPICS:
        time_to_match(corpus(data, "long"), "Long documents", count, 200)


def short(data):
    for count in TOPICS:
        time_to_match(corpus(data, "short"), "Short documents", count, 200)


def thousand(data):
    time_to_match(corpus(data, "long"), "Long documents", 1000, 20)


def transform(data):
    documents = corpus(data, "long")
    test = documents.seen + documents.hidden
    ours = rv.LDA(n_components=50)
    theirs = LatentDirichletAllocation(50, max_iter=5, learning_method="online", batch_size=2048)
    for name, model in {"rowview": ours, "scikit-learn": theirs}.items():
        model.set_params(random_state=0, **({"n_jobs": -1} if model is theirs else {}))
        seconds, _ = timed(functools.partial(model.fit, documents.train))
        print(f"{name} fits 50 topics in {seconds:.3g} s: {documents.verdict(*learnt(model))}")
    _, sampler, _ = gibbs(documents.train, 50, 30, cpu_count())
    lists = token_lists(test)
    race(
        "Transform of 2,000 long documents",
        {
            "rowview": lambda: ours.transform(test),
            "tomotopy": lambda: sampler.infer([*map(sampler.make_doc, lists)], workers=cpu_count()),
            "scikit-learn": lambda: theirs.transform(test),
        },
    )


def quality(data):
    """Not timed, and slow: tomotopy runs on one thread, where its seed fixes its result."""
    for kind in CORPORA:
        documents = corpus(data, kind)
        for count in TOPICS:
            ours = rv.LDA(n_components=count).fit(documents.train)
            print(
                f"{kind}, {count} topics, {ours.n_iter_} passes: {documents.verdict(*learnt(ours))}"
            )
            theirs = gibbs(documents.train, count, 1000, 1)[2]
            print(f"  tomotopy, 1,000 sweeps: {documents.verdict(*theirs)}", flush=True)


if __name__ == "__main__":
    main(long, short, thousand, transform, quality)
