"""rv.neural beside CNTK's recorded results, and beside bare PyTorch loops."""

import itertools
import time
import warnings

import numpy as np
import polars as pl
import torch
from harness import main, race
from torch import nn

import rowview as rv


def fitted(model, train, **options):
    start = time.process_time()
    model.fit(train, **options)
    seconds = time.process_time() - start
    print(f"  kept pass {model.n_iter_} of {len(model.history_)}, in {seconds:.0f} s of CPU time")
    return model


def part(rows, name):
    return rows.filter(pl.col("split") == name)


def simple2d(data):
    streams = {"features": {"dim": 2}, "labels": {"format": "category"}}
    train, test = (
        rv.read(
            data / f"cntk/simple2d/SimpleData{name}_cntk_text.txt", format="ctf", streams=streams
        )
        for name in ("Train", "Test")
    )
    with warnings.catch_warnings(action="ignore", category=rv.neural.UnusedSettingWarning):
        model = rv.neural.from_cntk(data / "cntk/configs/simple2d.cntk", label="labels")
    for seed in range(5):
        found = fitted(model.set_params(random_state=seed), train).evaluate(test)
        print(f"Simple2d, seed {seed}: error {found.error_rate:.2%}; CNTK 5.14%", flush=True)


def slots(tags):
    """The spans of a list of IOB tags, as conlleval finds them."""
    spans = []
    for i, tag in enumerate(tags):
        if tag.startswith("I-") and spans and spans[-1][1:] == [i, tag[2:]]:
            spans[-1][1] += 1
        elif tag != "O":
            spans.append([i, i + 1, tag[2:]])
    return set(map(tuple, spans))


def slot_f1(tagged):
    pairs = [(slots(truth), slots(guess)) for truth, guess in tagged.rows(["tags", "prediction"])]
    return 200 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def atis(data):
    rows = rv.read(data / "tag_atis.parquet")
    for head in ("softmax", "crf"):
        tagger = rv.neural.Tagger("tokens", label="tags", head=head, random_state=0)
        f1 = slot_f1(fitted(tagger, part(rows, "train")).transform(part(rows, "test")))
        print(f"ATIS, {head}: slot F1 {f1:.2f}; CNTK 94.10", flush=True)


def penn_treebank(data):
    rows = rv.read(data / "lm_ptb.parquet").with_columns(tokens=pl.col("text").str.split(" "))
    model = rv.neural.LanguageModel(
        "tokens",
        embedding_size=150,
        hidden_layer_sizes=[200],
        word_classes=50,
        max_iter=8,
        random_state=0,
    )
    fitted(model, part(rows, "train"), validation=part(rows, "valid"))
    found = model.evaluate(part(rows, "test"))
    print(f"Penn Treebank: perplexity {found.perplexity:.2f} on {found.outputs:,}; CNTK 135.15")


def weather(data):
    rows = rv.read(data / "ts_nyc_weather.parquet").with_columns(pl.col("hour").cast(pl.String))
    train, test = rows.split(time="time_hour", test=0.2)
    roles = {"known": "hour", "observed": ["dewp", "humid", "pressure"], "gaps": "mask"}
    windows = rv.Windows("temp", series="origin", time="time_hour", history=48, horizon=24, **roles)
    model = fitted(rv.neural.Forecaster(random_state=0), windows.fit_transform(train))
    scored = model.transform(windows.transform(test, context=train))
    guesses = {
        "Forecaster": "prediction",
        "yesterday": scored.to_numpy("historical_target")[:, 24:],
    }
    for name, guess in guesses.items():
        found = windows.to_long(guess, scored)
        print(f"Weather, {name}: MAE {(found['prediction'] - found['temp']).abs().mean():.2f} °F")


def descend(network, minibatches, passes, clip=None):
    """The bare loop. `minibatches` gives each one's loss."""
    optimizer = torch.optim.AdamW(network.parameters(), 0.003, fused=True)
    for _ in range(passes):
        for loss in minibatches():
            loss.backward()
            if clip:
                nn.utils.clip_grad_norm_(network.parameters(), clip, foreach=True)
            optimizer.step()
            optimizer.zero_grad()


def beside_a_bare_loop(title, model, rows, bare):
    """All of `fit`, from a frame, beside only the loop, over tensors that are ready."""
    own = torch.get_num_threads()
    for threads, seed in ((1, 0), (own, None)):
        torch.set_num_threads(threads)
        model.set_params(random_state=seed, early_stopping=False)
        race(f"{title}, {threads} threads", {"rowview": lambda: model.fit(rows), "torch": bare})


def dense_speed(data):
    random = np.random.default_rng(0)
    for sizes, count, batch in (([2, 50, 50, 2], 10_000, 25), ([363, 512, 512, 132], 20_480, 256)):
        x = random.standard_normal((count, sizes[0]), np.float32)
        rows = pl.DataFrame({"x": x, "label": random.integers(0, sizes[-1], count)})

        def bare(sizes=sizes, batch=batch, x=torch.tensor(x), y=torch.tensor(rows["label"])):  # noqa: B008
            pairs = ((nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(sizes))
            network = nn.Sequential(*itertools.chain(*pairs))[:-1]

            def losses():
                for chosen in torch.randperm(len(x)).split(batch):
                    yield nn.functional.cross_entropy(network(x[chosen]), y[chosen])

            descend(network, losses, 4)

        model = rv.neural.Classifier(hidden_layer_sizes=sizes[1:-1], batch_size=batch, max_iter=4)
        beside_a_bare_loop(f"Dense {':'.join(map(str, sizes))}", model, rows, bare)


def lstm_speed(data):
    rows = pl.read_parquet(data / "tag_atis.parquet").filter(split="train").select("tokens", "tags")
    codes = rows.select(
        pl.col(name).cast(pl.List(pl.Enum(rows[name].explode().unique()))).to_physical()
        for name in rows.columns
    ).sort(pl.col("tokens").list.len(), descending=True)
    words, tags = (codes[name].explode().max() + 1 for name in codes.columns)
    ready = []
    while len(codes):  # the same minibatches as ours: like lengths, and 384 steps with padding
        count = 384 // len(codes["tokens"][0])
        lists = ([torch.tensor(row) for row in column.to_list()] for column in codes[:count])
        pad = nn.utils.rnn.pad_sequence
        ready.append((pad(next(lists)), pad(next(lists), padding_value=-100).flatten()))
        codes = codes[count:]

    def bare():
        embed, lstm = nn.Embedding(words, 64), nn.LSTM(64, 128, bidirectional=True)
        head, drop = nn.Linear(256, tags), nn.Dropout(0.3)

        def losses():
            for i in torch.randperm(len(ready)):
                x, y = ready[i]
                scores = head(drop(lstm(drop(embed(x)))[0]))
                yield nn.functional.cross_entropy(scores.flatten(0, 1), y)

        descend(nn.ModuleList([embed, lstm, head]), losses, 2, clip=1.0)

    model = rv.neural.Tagger("tokens", label="tags", batch_size=384, max_iter=2)
    beside_a_bare_loop("Bidirectional LSTM on ATIS", model, rows, bare)


if __name__ == "__main__":
    main(dense_speed, lstm_speed, simple2d, weather, atis, penn_treebank)
