import threading

import numpy as np
import polars as pl
import pytest
import torch

import rowview as rv
from rowview.errors import ModelFileError, ParameterError
from rowview.neural import Classifier, LanguageModel, Regressor, SequenceToSequence, Tagger
from tests.neural.planted import SMALL, labelled, xor

TINY = SMALL | {"max_iter": 1, "dropout": 0.2}
TAGGED = labelled(lambda tokens: tokens[::-1], 24)[0].with_columns(side=pl.int_range(24) / 2)


@pytest.mark.parametrize(
    ("step", "rows"),
    [
        (Classifier(**TINY, priors=True), xor(24).with_columns(shop=pl.lit("a"))),
        (Regressor(**TINY, label="side"), TAGGED),
        (Tagger(**TINY, head="crf"), TAGGED),
        (Tagger(**TINY, decoder_layer_sizes=[4]), TAGGED),
        (LanguageModel(**TINY, features="side", head="nce"), TAGGED),
        (SequenceToSequence(**TINY, decoder_layer_sizes=[4], max_length=3), TAGGED),
    ],
    ids=lambda value: type(value).__name__,
)
def test_it_keeps_the_promises_of_a_step(step, rows):
    rv.testing.check_step(step, rows, tolerance=1e-3, custom={})


def test_it_keeps_them_in_a_chain_and_in_a_new_process():
    rows = pl.DataFrame({"text": ["good film", "bad film", "good", "bad"] * 5})
    model = rv.chain(rv.NGrams("text", output="words"), Classifier("words", **TINY))
    rv.testing.check_step(model, rows.with_columns(label=pl.int_range(20) % 2), tolerance=1e-3)


def test_a_seeded_fit_is_exactly_the_same_on_any_threads_and_disturbs_nothing():
    def global_state():
        counts = [torch.get_num_threads()]
        thread = threading.Thread(target=lambda: counts.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        return counts, torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()

    rows, weights, own = labelled(len, 300)[0], [], torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before = global_state()
        for threads in (1, 4):
            with rv.using(threads=threads, batch_rows=50):
                model = LanguageModel(random_state=0, max_iter=1, head="nce").fit(rows)
                model.predict(rows)
            weights.append(model.weights_)
        assert global_state() == before
    finally:
        torch.set_num_threads(own)
    np.testing.assert_equal(*weights)


def test_changing_a_parameter_leaves_the_fitted_network_alone(tmp_path):
    model = Classifier(**TINY).fit(xor(50))
    expected = model.predict_proba(xor(50))
    model.set_params(activation="tanh", hidden_layer_sizes=[2]).save(tmp_path / "model.rv")
    np.testing.assert_array_equal(rv.load(tmp_path / "model.rv").predict_proba(xor(50)), expected)


def test_a_model_file_whose_weights_do_not_fit_is_refused(tmp_path):
    model = Classifier(**TINY).fit(xor(50))
    model.design_["hidden_layer_sizes"] = [10**12]
    model.save(tmp_path / "model.rv")
    with pytest.raises(ModelFileError, match="do not fit"):
        rv.load(tmp_path / "model.rv")


def test_the_initial_weights_follow_their_settings():
    options = TINY | {"learning_rate": 1e-12, "gate_biases": (-1, 2, 3), "bidirectional": False}
    weights = Tagger(**options, init="uniform", init_scale=6).fit(TAGGED).weights_
    cell = "body.layers.0.directions.0"
    assert 0.29 < np.abs(weights[f"{cell}.weight_hh_l0"]).max() <= 0.3
    np.testing.assert_allclose(weights[f"{cell}.bias_ih_l0"][::16], [-1, 2, 0, 3], atol=1e-6)
    weights = Tagger(**options, init="normal").fit(TAGGED).weights_
    assert weights[f"{cell}.weight_hh_l0"].std() == pytest.approx(0.2 / 4, rel=0.1)


def test_cuda_without_a_gpu_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("rowview.compute.settings.require_gpu", lambda: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with rv.using(device="cuda"), pytest.raises(ParameterError, match="finds no GPU"):
        Classifier().fit(xor(50))
