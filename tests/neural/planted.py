"""Tasks whose answer is known, and which a simpler network than the one tested cannot learn."""

import numpy as np
import polars as pl

QUICK = {"random_state": 0, "learning_rate": 0.02, "early_stopping": False}
SMALL = QUICK | {"hidden_layer_sizes": [16], "embedding_size": 8, "dropout": 0.0}


def sequences(count, letters="abcd", shortest=3, longest=7, seed=0):
    random = np.random.default_rng(seed)
    lengths = random.integers(shortest, longest + 1, count)
    return [random.choice(list(letters), length).tolist() for length in lengths]


def labelled(rule, count=300, **options):
    """Training and test frames of random `tokens`, each with the `label` that a rule gives it."""
    frames = []
    for seed, rows in enumerate((count, 100)):
        tokens = sequences(rows, seed=seed, **options)
        frames.append(pl.DataFrame({"tokens": tokens, "label": [rule(each) for each in tokens]}))
    return frames


def xor(count=400, seed=0):
    x = np.random.default_rng(seed).uniform(-1, 1, (count, 2))
    return pl.DataFrame({"x": x, "label": np.where(x[:, 0] * x[:, 1] > 0, "same", "differ")})


def error(model, train, test):
    return model.fit(train).evaluate(test).error_rate
