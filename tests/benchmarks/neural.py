"""rv.neural beside CNTK's recorded results, and beside bare PyTorch loops."""

import time

import polars as pl
from harness import main

import rowview as rv


def fitted(model, train, **options):
    start = time.process_time()
    model.fit(train, **options)
    seconds = time.process_time() - start
    print(f"  kept pass {model.n_iter_} of {len(model.history_)}, in {seconds:.0f} s of CPU time")
    return model


def part(rows, name):
    return rows.filter(pl.col("split") == name)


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
    print(model.history_)
    found = model.evaluate(part(rows, "test"))
    print(f"Penn Treebank: perplexity {found.perplexity:.2f} on {found.outputs:,}; CNTK 135.15")


if __name__ == "__main__":
    main(atis, penn_treebank)
