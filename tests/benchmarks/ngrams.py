"""NGrams beside scikit-learn's vectorizers, both given a list of Python strings."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import scipy.sparse as sp
from harness import main, peak_megabytes, race
from joblib import Parallel, cpu_count, delayed
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer

import rowview as rv

NEWS = "text_20newsgroups.parquet"
SKLEARN_WORDS = TfidfVectorizer().token_pattern


def texts_of(path):
    return pl.read_parquet(path, columns=["text"])["text"].to_list()


def fit_and_transform(title, texts, **options):
    """Race with our default tokenizer, which finds more words, and check the matrix with theirs."""

    def ours(**more):
        return rv.NGrams(weighting="tfidf", **options, **more).fit_transform(texts)

    def theirs():
        return TfidfVectorizer(dtype=np.float32, **options).fit_transform(texts)

    results = race(title, {"rowview": ours, "scikit-learn": theirs})
    if "analyzer" not in options:
        results["rowview, same tokens"] = ours(token_pattern=SKLEARN_WORDS)
    for name, matrix in results.items():
        total = matrix.data.sum(dtype=float)
        print(f"  {name}: {matrix.shape[1]:,} slots, {matrix.nnz:,} values, sum {total:,.0f}")


def tfidf(data):
    fit_and_transform("Word 1-2-grams", texts_of(data / NEWS), ngram_range=(1, 2))


def non_ascii(data):
    fortunes = pl.read_parquet(data / "text_fortunes_multilingual.parquet")
    texts = fortunes.filter(pl.col("language").is_in(["bg", "cs", "pl", "ru", "zh"]))["text"]
    fit_and_transform("Non-ASCII word 1-2-grams", texts.to_list(), ngram_range=(1, 2))


def characters(data):
    texts = texts_of(data / NEWS)[::4]
    fit_and_transform("Character 2-4-grams", texts, analyzer="char", ngram_range=(2, 4))


def short_texts(data):
    texts = texts_of(data / "text_banking77.parquet")
    fit_and_transform("Word 1-2-grams of short texts", texts, ngram_range=(1, 2))


def transform(data):
    texts = texts_of(data / NEWS)
    train, test = texts[::2], texts[1::2]
    ours = rv.NGrams(ngram_range=(1, 2), weighting="tfidf").fit(train)
    theirs = TfidfVectorizer(ngram_range=(1, 2), dtype=np.float32).fit(train)
    race(
        "Transform of unseen text",
        {"rowview": lambda: ours.transform(test), "scikit-learn": lambda: theirs.transform(test)},
    )


def hashing(data):
    texts = texts_of(data / NEWS)
    ours = rv.NGrams(ngram_range=(1, 2), hash_bits=20, norm="l2")
    theirs = HashingVectorizer(ngram_range=(1, 2), alternate_sign=False, dtype=np.float32)

    def on_every_core():
        size = len(texts) // (4 * cpu_count()) + 1
        jobs = (delayed(theirs.transform)(texts[i : i + size]) for i in range(0, len(texts), size))
        return sp.vstack(Parallel(n_jobs=-1)(jobs))

    race(
        "Hashed word 1-2-grams",
        {
            "rowview": lambda: ours.transform(texts),
            "scikit-learn": lambda: theirs.transform(texts),
            "scikit-learn with joblib": on_every_core,
        },
    )


def memory(data):
    load = (
        "import numpy as np, pyarrow.parquet as pq\n"
        f"batches = pq.ParquetFile({str(data / NEWS)!r}).iter_batches(500, columns=['text'])\n"
        "texts = [text for batch in batches for text in batch['text'].to_pylist()]\n"
    )
    steps = {
        "rowview": "import rowview\nstep = rowview.NGrams(ngram_range=(1, 2), weighting='tfidf')",
        "scikit-learn": "from sklearn.feature_extraction.text import TfidfVectorizer\n"
        "step = TfidfVectorizer(ngram_range=(1, 2), dtype=np.float32)",
    }
    for name, step in steps.items():
        ready = f"{load}{step}\nstep.fit_transform(texts[:9])\n"
        before = min(peak_megabytes(ready) for _ in range(3))
        peak = np.median([peak_megabytes(f"{ready}step.fit_transform(texts)") for _ in range(3)])
        print(f"Peak memory, {name}: {peak:.0f} MB, {peak - before:.0f} MB above imports and input")


def streaming(data):
    news = pq.read_table(data / NEWS, columns=["text"])
    copies = news.take(np.tile(np.arange(len(news)), 28))
    with tempfile.TemporaryDirectory() as folder:
        source, target = (str(Path(folder) / name) for name in ("in.parquet", "out.parquet"))
        for group in (1000, len(copies)):
            pq.write_table(copies, source, row_group_size=group, use_dictionary=False)
            peak = peak_megabytes(
                "import rowview as rv\n"
                "step = rv.NGrams('text', ngram_range=(1, 2), hash_bits=20)\n"
                f"with rv.using(threads=2): step.transform(rv.read({source!r})).write({target!r})"
            )
            size = copies.nbytes / 1e6
            print(f"Hashing {size:.0f} MB of Parquet in groups of {group:,} rows: {peak:.0f} MB")


def streaming_characters(data):
    news = pq.read_table(data / NEWS, columns=["text"])
    with tempfile.TemporaryDirectory() as folder:
        source, target = (str(Path(folder) / name) for name in ("in.parquet", "out.parquet"))
        pq.write_table(news.take(np.tile(np.arange(len(news)), 2)), source, use_dictionary=False)
        peak = peak_megabytes(
            "import rowview as rv\n"
            "step = rv.NGrams('text', analyzer='char', ngram_range=(3, 5), hash_bits=20)\n"
            f"with rv.using(threads=2): step.transform(rv.read({source!r})).write({target!r})"
        )
        print(f"Hashing character 3-5-grams of Parquet: {peak:.0f} MB")


def compiling(_):
    code = (
        "import time, rowview as rv; step = rv.NGrams(ngram_range=(1, 2), weighting='tfidf')\n"
        "start = time.perf_counter(); step.fit_transform(['a b']); step.transform(['a b'])\n"
        "print(f'{time.perf_counter() - start:.2f}')"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for state in ("compiling", "with kernels cached"):
            seconds = subprocess.check_output([sys.executable, "-c", code], env=environment)
            print(f"First fit and transform, {state}: {float(seconds)} s")


if __name__ == "__main__":
    main(
        tfidf,
        non_ascii,
        characters,
        short_texts,
        transform,
        hashing,
        memory,
        streaming,
        streaming_characters,
        compiling,
    )
