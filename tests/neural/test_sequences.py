import itertools
import math

import numpy as np
import polars as pl
import pytest

import rowview as rv
from rowview.errors import DataError, ParameterError, SchemaError, SkippedRowsWarning
from rowview.neural import Classifier, LanguageModel, Regressor, SequenceToSequence, Tagger
from tests.neural.planted import SMALL, error, labelled, sequences

FORWARD = SMALL | {"bidirectional": False, "max_iter": 5}


def two_back(tokens):
    return ["-", "-", *tokens[:-2]]


def the_next(tokens):
    return [*tokens[1:], "-"]


def parity(tokens):
    return (np.cumsum([token == "a" for token in tokens]) % 2).tolist()


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (two_back, {"cell": "rnn", "activation": "tanh"}),
        (two_back, {"cell": "rnn", "hidden_layer_sizes": [24, 16, 16], "recurrent_layers": [0, 2]}),
        (two_back, {"max_iter": 10}),
        (two_back, {"hidden_layer_sizes": [16, 16], "initial_state": 0.1, "max_iter": 15}),
        (two_back, {"cell": None, "look_back": 2, "head": "logistic"}),
        (the_next, {"bidirectional": True}),
        (the_next, {"cell": None, "look_ahead": 1}),
    ],
)
def test_a_tagger_learns_from_other_steps(rule, options):
    assert error(Tagger(**FORWARD | options), *labelled(rule)) < 0.03


@pytest.mark.parametrize(("rule", "options"), [(two_back, {"cell": None}), (the_next, {})])
def test_a_tagger_that_cannot_see_those_steps_fails(rule, options):
    assert error(Tagger(**FORWARD | options), *labelled(rule)) > 0.4


def test_the_crf_learns_what_only_the_neighbouring_tags_tell():
    frames = labelled(lambda tokens: [i % 3 for i in range(len(tokens))])
    assert error(Tagger(**FORWARD, cell=None, head="crf"), *frames) == 0
    assert error(Tagger(**FORWARD, cell=None), *frames) > 0.4


@pytest.mark.parametrize("options", [{"cell": None}, {"bidirectional": True}])
def test_a_transducer_reads_its_previous_tag(options):
    frames = labelled(parity, letters="ab", longest=20)
    assert error(Tagger(**FORWARD | options, decoder_layer_sizes=[16]), *frames) < 0.01
    assert error(Tagger(**FORWARD | options | {"max_iter": 2}), *frames) > 0.2


def test_several_streams_and_side_features_are_read_together():
    random, rows = np.random.default_rng(0), 300
    frame = pl.DataFrame(
        {
            "words": sequences(rows, "ab", 4, 4),
            "numbers": random.choice([-5.0, 5.0], (rows, 4)).tolist(),
            "mood": random.choice(["up", "down"], rows),
        }
    )
    tags = [
        [(word == "a") ^ (number > 0) ^ (mood == "up") for word, number in zip(*steps, strict=True)]
        for *steps, mood in frame.rows()
    ]
    options = FORWARD | {"embedding_size": {"words": 3, "mood": 2}, "max_iter": 8, "cell": None}
    model = Tagger(**options).fit(frame, pl.Series(tags))
    assert [list(each) for each in model.predict(frame)] == tags
    assert model.network.inputs.width == 3 + 1 + 2


def test_empty_null_and_unknown_input_is_tagged():
    model = Tagger(**SMALL, max_iter=1, head="crf", priors=True).fit(labelled(two_back, 40)[0])
    rows = rv.view(pl.DataFrame({"tokens": [[], None, ["never seen", None, "a"]]}))
    found = model.transform(rows).to_polars()
    assert found["prediction"].list.len().to_list() == [0, 0, 3]
    np.testing.assert_allclose(found["probability"][2].to_numpy().sum(axis=1), 1, atol=1e-5)
    assert model.transform(rows.head(2)).to_polars()["prediction"].to_list() == [[], []]


def test_labels_that_do_not_line_up_are_refused_and_null_ones_skipped():
    rows = pl.DataFrame({"tokens": [["a", "b"]] * 3, "label": [["x", "y"], None, ["x", None]]})
    with pytest.warns(SkippedRowsWarning, match="2 rows"):
        Tagger(max_iter=1).fit(rows)
    with pytest.raises(DataError, match="2 steps of 'tokens' and 3 of 'label'"):
        Tagger().fit(rows.with_columns(label=pl.lit(["x", "y", "x"])))
    with pytest.raises(SchemaError, match=r"str\.split"):
        Tagger().fit(rows.with_columns(tokens=pl.lit("a b")))


@pytest.mark.parametrize("kind", [Tagger, SequenceToSequence])
def test_labels_that_are_keys_come_back_as_their_values(kind):
    rows = pl.DataFrame({"tokens": [["a", "b"]] * 100, "label": [["y", "x"]] * 100})
    network = kind("tokens", **SMALL, decoder_layer_sizes=[np.int64(8)], max_iter=4)
    model = rv.chain(rv.ToKey(["tokens", "label"]), network).fit(rows)
    assert model.transform(rv.view(rows)).to_polars()["prediction"][0].to_list() == ["y", "x"]


def echoes(count, seed):
    """Two random letters, twice. At best that is 4 * 4 choices over 5 outputs."""
    return pl.DataFrame({"tokens": [pair * 2 for pair in sequences(count, "abcd", 2, 2, seed)]})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"head": "class_softmax", "word_classes": 3},
        {"word_classes": {"a": 7, "c": 7, "</s>": 1}, "cell": "rnn", "activation": "tanh"},
        {"head": "nce", "noise_samples": 200, "direct": True},
        {"cell": None, "look_back": 4, "activation": "tanh"},
        {"cell": None, "look_back": 4, "activation": "identity"},
    ],
)
def test_a_language_model_nears_the_true_perplexity(options):
    found = LanguageModel(**SMALL | options, max_iter=8).fit(echoes(300, 0)).evaluate(echoes(99, 1))
    assert found.outputs == 99 * 5
    assert found.perplexity == pytest.approx(16 ** (1 / 5), rel=0.08)


def test_a_model_of_pairs_does_not():
    model = LanguageModel(**SMALL, cell=None, max_iter=3).fit(echoes(300, 0))
    assert model.evaluate(echoes(99, 1)).perplexity > 3.5


def test_a_language_model_is_conditioned_on_side_features():
    rows = pl.DataFrame({"tokens": [list("abc"), list("xy")] * 100, "topic": ["p", "q"] * 100})
    options = SMALL | {"max_iter": 8}
    assert LanguageModel(features="topic", **options).fit(rows).evaluate(rows).perplexity < 1.02
    assert LanguageModel(**options).fit(rows).evaluate(rows).perplexity > 1.2


def test_the_columns_of_a_language_model_agree():
    model = LanguageModel(**SMALL, word_classes=2, max_iter=6).fit(echoes(200, 0))
    scored = model.transform(rv.view(pl.DataFrame({"tokens": [[*"abab"], [*"aba"], [], ["?"]]})))
    found, names = scored.to_polars(), scored.schema["probability"].slot_names
    following = scored.to_numpy("probability")
    np.testing.assert_allclose(following.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(following[:, -1], found["end_log_probability"].exp(), 1e-4)
    assert found["prediction"][:2].to_list() == [None, "b"]
    logs = found["log_probability"]
    assert math.exp(logs[0][3]) == pytest.approx(following[1, names.index("b")], rel=1e-4)
    assert math.exp(logs[3][0]) == pytest.approx(following[2, -2], rel=1e-4)


def test_attention_reverses_a_sequence():
    train, test = labelled(lambda tokens: [t.upper() for t in tokens[::-1]], 600, longest=6)
    model = SequenceToSequence(**SMALL, decoder_layer_sizes=[32], max_iter=10)
    assert error(model, train, test) < 0.1
    assert model.set_params(beam_width=1).score(test) > 0.85
    found = model.set_params(max_length=4).transform(rv.view(test)).to_polars()
    assert found["prediction"].list.len().max() == 4
    assert (found["complete"] == (found["label"].list.len() <= 4)).mean() > 0.9


def test_a_beam_finds_what_greedy_decoding_misses():
    labels = [["a", "x"], ["a", "y"], ["a", "z"], ["b", "x"], ["b", "x"]] * 40
    rows = pl.DataFrame({"tokens": [["?", "?"]] * 200, "label": labels})
    for kind in (SequenceToSequence, Tagger):
        model = kind(**SMALL, decoder_layer_sizes=[8], max_iter=6).fit(rows)
        assert model.set_params(beam_width=1).predict(rows[:1])[0][0] == "a"
        assert model.set_params(beam_width=2).predict(rows[:1])[0].tolist() == ["b", "x"]


def test_a_wide_beam_equals_brute_force():
    train, test = labelled(lambda tokens: tokens[:2], 60, letters="ab")
    model = SequenceToSequence(**SMALL, max_iter=2, beam_width=30, max_length=3).fit(train)
    candidates = [list(c) for n in range(4) for c in itertools.product("ab", repeat=n)]
    for tokens, _, prediction, logarithm, _ in model.transform(rv.view(test[:3])).rows():
        frames = (pl.DataFrame([(tokens, c)], train.schema, orient="row") for c in candidates)
        logs = [-(each := model.evaluate(frame)).cross_entropy * each.outputs for frame in frames]
        assert prediction == candidates[np.argmax(logs)]
        assert logarithm == pytest.approx(max(logs), abs=1e-4)


STACKED = SMALL | {"hidden_layer_sizes": [6, 6], "look_back": 2, "max_iter": 1}
PIECES = [["a"], [], ["b", "c", "a"], ["d"], ["?", "b"]]


@pytest.mark.parametrize(
    ("model", "rule", "joined", "last"),
    [
        (Tagger(**STACKED, bidirectional=False), two_back, ["prediction", "probability"], []),
        (
            Tagger(**STACKED, bidirectional=False, decoder_layer_sizes=[5], beam_width=1),
            two_back,
            ["prediction", "probability"],
            [],
        ),
        (LanguageModel(**STACKED, cell="rnn"), len, ["log_probability"], ["end_log_probability"]),
        (Classifier(**STACKED), lambda tokens: tokens[0] == "a", [], ["probability"]),
        (Regressor(**STACKED), parity, ["prediction"], []),
    ],
    ids=lambda value: type(value).__name__,
)
def test_pieces_equal_the_whole_and_reset_starts_anew(model, rule, joined, last):
    model.fit(labelled(rule, 100)[0])
    whole = model.predictor()({"tokens": [token for piece in PIECES for token in piece]})
    predict, rows = model.predictor(stateful=True), [{"tokens": piece} for piece in PIECES]
    one_by_one = [predict(row) for row in rows]
    assert predict(rows) != one_by_one
    predict.reset()
    assert predict(rows) == one_by_one
    found = {name: [step for each in one_by_one for step in each[name]] for name in joined}
    for name, value in (found | {name: one_by_one[-1][name] for name in last}).items():
        assert np.ravel(value).tolist() == pytest.approx(np.ravel(whole[name]).tolist(), abs=1e-5)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"bidirectional": True}, "bidirectional"),
        ({"look_ahead": 1}, "look_ahead"),
        ({"head": "crf"}, "crf"),
        ({"decoder_layer_sizes": [4]}, "beam_width"),
    ],
)
def test_a_network_that_reads_ahead_refuses_pieces(options, reason):
    model = Tagger(**FORWARD | options | {"max_iter": 1}).fit(labelled(two_back, 10)[0])
    with pytest.raises(ParameterError, match=f"needs each sequence whole.*{reason}"):
        model.predictor(stateful=True)


def test_an_unknown_next_token_is_never_guessed_right():
    rows = pl.DataFrame({"tokens": [["a", f"rare {i}"] for i in range(50)]})
    model = LanguageModel(**SMALL, min_frequency=2, max_iter=15).fit(rows)
    assert model.evaluate(rows).perplexity < 1.2  # it has learnt when an unknown one comes
    assert model.evaluate(rows).error_rate == pytest.approx(1 / 3)


@pytest.mark.parametrize("kind", [Tagger, SequenceToSequence, LanguageModel])
def test_equally_long_python_lists_of_integers_are_sequences(kind):
    tokens = [[1, 2, 3], [3, 1, 1]] * 5
    lists, step = {"tokens": tokens, "label": tokens}, kind(**SMALL, max_iter=2)
    frame = pl.DataFrame(lists)
    expected = step.fit(frame, validation=frame).evaluate(frame).perplexity
    assert step.fit(lists, validation=lists).evaluate(lists).perplexity == expected
    if kind is not LanguageModel:
        step.fit(tokens, tokens, validation=(tokens, tokens))
        assert step.evaluate(tokens, tokens).perplexity == expected
