import struct

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, softmax

import rowview as rv
from rowview.errors import DataError, ParameterError, TooLargeError
from rowview.neural import UnusedSettingWarning, from_cntk, read_dbn, read_word_classes
from rowview.neural.config import read_config
from rowview.neural.word_classes import classes_by_count
from tests.neural.planted import SMALL, labelled, xor

SOFTMAX = "trainingCriterion=CrossEntropyWithSoftmax"
CLASSES = "trainingCriterion=classCrossEntropyWithSoftmax; nbrClass=2"
NCE = "trainingCriterion=noiseContrastiveEstimation"
pytestmark = pytest.mark.filterwarnings("ignore::rowview.neural.UnusedSettingWarning")


@pytest.fixture
def file(tmp_path):
    def write(content, name="file"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def test_the_syntax_of_a_configuration(file):
    file("Width = 512 # a comment\r\nroot = [ early = 1; kept = yes ]", "base")
    text = """\ufeff# a comment
        include = base
        name = "a;b#c]"; flag
        ROOT =
        [
            early = 2
            width = $WIDTH$
            inner = [|sizes = "363:$width$*$depth$:132" | paths = (;a;c:\\b) ]
        ]
        depth = 1
    """
    root = read_config([file(text)], {"Depth": 3})
    inner = list(root.walk())[-1]
    assert str(inner) == "root.inner"
    assert inner.find("SIZES").items(int) == [363, 512, 512, 512, 132]
    assert inner.find("paths").items(str) == ["a", "c:\\b"]
    found = [inner.find(key).text() for key in ("name", "flag", "early", "kept")]
    assert found == ["a;b#c]", "true", "2", "yes"]


DOUBLING = "".join(f"v{i}=$v{i + 1}$$v{i + 1}$;" for i in range(40)) + "v40=1"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("layerSizes = 2:x:2", "layerSizes cannot be 'x'"),
        ("layerSizes = 2:0:2", "positive sizes"),
        ("layerSizes = 2:5*99999999999:2", "1,000 items"),
        ("layerSizes = 2:2000000000*2:2", "wider than"),
        ("layerSizes = 2:99999999999999999999:2", "layerSizes cannot be"),
        ("layerSizes = 9:3:3:9; rnnType = LSTM; lookupTableOrder = 99999999999", "cannot be"),
        ("layerSizes = 9:3:9; rnnType = LBLM; maOrder = 99999999999", "maOrder cannot be"),
        (f"layerSizes = 9:3:9; rnnType = NCELSTM; {NCE}; noise_number = 999999999", "cannot be"),
        ("layerSizes = $size$", "undefined"),
        ("layerSizes = $a$; a = $b$; b = $a$", "uses itself"),
        (f"layerSizes = $v0$; {DOUBLING}", "longer than"),
        ("layerSizes = 2:2; rnnType = GRU", "rnnType cannot be 'GRU'"),
        ("layerSizes = 2:2; uniformInit = maybe", "uniformInit cannot be 'maybe'"),
        ("layerSizes = 2:2; trainingCriterion = crf", "does not suit"),
        ("layerSizes = 2:3:2; rnnType = LSTM; recurrentLayer = 2", "layers from 1 to 1"),
        ("layerSizes = 9:3:9; rnnType = LBLM; vocabSize = 8", "must equal"),
        ("a = [ b = 1", "never closed"),
        ("a = 1 ]", "expected a key"),
        ('a = "open', "expected a key"),
        ("a=[" * 100, "nested too deeply"),
        ("include = missing", "no file"),
    ],
)
def test_a_malformed_configuration_is_refused_at_its_line(file, line, message):
    with pytest.raises(DataError, match=f"file, line 3: .*{message}"):
        from_cntk(file(f"{SOFTMAX}\n\n{line}\n"))


def test_a_builder_gives_its_settings_and_reports_every_other_key(file):
    text = f"""
        needPrior = true
        train = [
            SimpleNetworkBuilder = [
                rnnType = LSTM; layerSizes = 2832:50:300*3:127; {SOFTMAX}
                lookupTableOrder = 3; recurrentLayer = 2:4; initValueScale = 6
                addDropoutNodes = T; forgetGateInitVal = 2; uniformInit = default
                constInputGateValue = true; addPrior = false
            ]
            SGD = [ dropoutRate = 0.25; maxEpochs = 7; momentumPerMB = 0.9 ]
            reader = [ wordContext = 0:1:2 ]
            cvReader = [ file = x ]
        ]
        other = [ SimpleNetworkBuilder = [ layerSizes = 2:2; {SOFTMAX} ] ]
    """
    with pytest.warns(UnusedSettingWarning, match="cannot pin a gate") as caught:
        step = from_cntk(file(text), "train", label="tags")
    assert list(caught[0].message.keys) == [
        "train.SimpleNetworkBuilder.layerSizes",
        "train.SimpleNetworkBuilder.constInputGateValue",
        "train.SimpleNetworkBuilder.addPrior",
        "train.SGD.momentumPerMB",
        "train.cvReader",
    ]
    expected = {
        "label": "tags",
        "embedding_size": 50,
        "hidden_layer_sizes": [300] * 3,
        "recurrent_layers": [0, 2],
        "bidirectional": False,
        "look_ahead": 2,
        "look_back": 0,
        "init": "uniform",
        "init_scale": 6,
        "gate_biases": (-1, 2, -1),
        "initial_state": 0.1,
        "dropout": 0.25,
        "max_iter": 7,
        "priors": True,
        "standardize": False,
    }
    assert {name: getattr(step, name) for name in expected} == expected
    with pytest.raises(DataError, match="Choose one with command="):
        from_cntk(file(text))


@pytest.mark.parametrize("command", ["{}", "train = [ {} ]"])
def test_inherited_keys_are_honoured_or_reported(file, command):
    text = f"""
        precision = double; width = 7; layerSizes = 2:$width$:2
        SGD = [ maxEpochs = 3; learningRatesPerMB = 0.5 ]
        {command.format(f"SimpleNetworkBuilder = [ {SOFTMAX} ]")}
        test = [ action = eval; minibatchSize = 5 ]
    """
    with pytest.warns(UnusedSettingWarning) as caught:
        step = from_cntk(file(text), variables={"widht": 9})
    assert (step.hidden_layer_sizes, step.max_iter) == ([7], 3)
    reported = ["precision", "layerSizes", "SGD.learningRatesPerMB", "widht"]
    assert list(caught[0].message.keys) == reported


def test_keys_that_a_family_overrides_are_reported(file):
    keys = "lookupTableOrder=3; defaultHiddenActivity=0.5; layerSizes=9:4:9"
    with pytest.warns(UnusedSettingWarning) as caught:
        from_cntk(file(f"rnnType=LBLM; maOrder=1; {SOFTMAX}; {keys}"))
    reported = ["lookupTableOrder", "defaultHiddenActivity", "layerSizes"]
    assert list(caught[0].message.keys) == reported


@pytest.mark.parametrize(
    ("family", "keys", "kind", "layers", "head"),
    [
        ("SIMPLENET", SOFTMAX, "Classifier", "Linear Linear Linear", "Softmax"),
        ("SIMPLENET", "trainingCriterion=squareError", "Regressor", "Linear " * 3, "SquaredError"),
        ("SIMPLERNN", f"{SOFTMAX}; recurrentLayer=2", "Tagger", "Linear RNN Linear", "Softmax"),
        ("DEEPRNN", "trainingCriterion=logistic", "Tagger", "RNN RNN RNN", "Logistic"),
        ("LSTM", f"{SOFTMAX}; lookupTableOrder=1", "Tagger", "LSTM Linear", "Softmax"),
        ("CRF", f"{SOFTMAX}; recurrentLayer=3", "Tagger", "Linear Linear LSTM", "CRF"),
        ("TRANSDUCER", SOFTMAX, "Tagger", "LSTM LSTM", "Softmax"),
        ("JOINTCONDITIONALBILSTMSTREAMS", SOFTMAX, "Tagger", "LSTM LSTM LSTM", "Softmax"),
        (
            "CLASSLM",
            f"{CLASSES}; recurrentLayer=1:2:3",
            "LanguageModel",
            "RNN " * 3,
            "ClassSoftmax",
        ),
        ("CLASSLSTM", CLASSES, "LanguageModel", "LSTM LSTM", "ClassSoftmax"),
        ("CLSTM", CLASSES, "LanguageModel", "LSTM LSTM", "ClassSoftmax"),
        (
            "NCELSTM",
            "trainingCriterion=noiseContrastiveEstimation; noise_number=3; directConnect",
            "LanguageModel",
            "LSTM Linear Linear",
            "NoiseContrastive",
        ),
        ("LBLM", f"{SOFTMAX}; maOrder=2", "LanguageModel", "Linear " * 3, "Softmax"),
        ("NPLM", f"{SOFTMAX}; recurrentLayer=1:2", "LanguageModel", "Linear RNN Linear", "Softmax"),
        (
            "ALIGNMENTSIMILARITYGENERATOR",
            f"{CLASSES}; lookupTableOrder=1",
            "SequenceToSequence",
            "LSTM LSTM LSTM LSTM",
            "ClassSoftmax",
        ),
    ],
)
def test_every_family_builds_and_fits(file, family, keys, kind, layers, head):
    text = f"""encoder = [ rnnType=LSTMENCODER; layerSizes=9:4:4 ]
               builder = [ rnnType={family}; layerSizes=9:5:6:7:9; {keys} ]"""
    rows = labelled(lambda tokens: tokens, 10)[0].with_columns(x=pl.int_range(10) % 2)
    columns = {"features": "x"} if family == "CLSTM" else {}
    if family == "SIMPLENET":
        rows = rows.select("x", label="x")
    with pytest.warns(UnusedSettingWarning, match="9 inputs and 9 outputs") as caught:
        step = from_cntk(file(text), max_iter=1, **columns)
    assert all(key.endswith(".layerSizes") for key in caught[0].message.keys)
    step.fit(rows)
    names = [type(m).__name__ for path, m in step.network.named_modules() if ".layers." in path]
    found = [name.replace("Dense", "Linear") for name in names if name in ("Dense", "RNN", "LSTM")]
    assert (type(step).__name__, found) == (kind, layers.split())
    assert type(step.network.head).__name__ == head


def test_classes_share_the_roots_of_the_counts():
    # The roots are 1, 10, 1, 4, 2 and 2, so from the largest the shares reach .5, .7, .8 and .9.
    assert classes_by_count(np.array([1, 100, 1, 16, 4, 4]), 4).tolist() == [3, 1, 3, 2, 3, 3]


def test_word_classes_are_read(file):
    vocabulary = file("     0\t    50\tthe\t0\r\n     1\t     9\t</s>\t1\r\n 2\t 1\tcañon\t1\r\n")
    assert read_word_classes(vocabulary) == {"the": 0, "</s>": 1, "cañon": 1}
    assert read_word_classes(file("0\n1\n1\n"), file("0\n1\n", "starts")) == {0: 0, 1: 1, 2: 1}
    with pytest.raises(DataError, match="starts, line 2: class 1 starts at 1"):
        read_word_classes(file("0\n1\n1\n"), file("0\n2\n", "starts"))
    with pytest.raises(DataError, match="line 2: '-1' is not"):
        read_word_classes(file("0\n-1\n"))


def matrix(values):
    values = np.atleast_2d(values).astype("<f4")
    return b"BMATname\0" + struct.pack("<ii", *values.shape[::-1]) + values.tobytes() + b"EMAT"


def dbn(layers, priors=None, start=b"DBN\na comment\0"):
    parts = [start, b"BDBN", struct.pack("<ii", 0, len(layers)), matrix([1]), matrix([2]), b"BNET"]
    for kind, weight, bias in layers:
        parts += [kind + b"\0", matrix(weight), matrix(bias), matrix(np.zeros((0, 0)))]
    return b"".join([*parts, b"ENET", matrix(priors) if priors else b"", b"EDBN"])


RANDOM = np.random.default_rng(0)
LAYERS = [
    (kind, RANDOM.normal(size=shape), RANDOM.normal(size=shape[0]))
    for kind, shape in {
        b"rbmgaussbernoulli": (5, 2),
        b"rbmisalinearbernoulli": (4, 5),
        b"perceptron": (3, 4),
    }.items()
]


@pytest.mark.parametrize("start", [b"DBN\na comment\0", b"DBN\0"])
def test_a_dbn_file_computes_what_its_weights_say(file, tmp_path, start):
    read_dbn(file(dbn(LAYERS, [0.5, 0.3, 0.2], start)), "x", classes=[*"cab"]).save(tmp_path / "m")
    scored = rv.load(tmp_path / "m").transform(rv.view(xor(9)))
    (_, w1, b1), (_, w2, b2), (_, w3, b3) = LAYERS
    hidden = expit((xor(9)["x"].to_numpy() - 1) / 2 @ w1.T + b1) @ w2.T + b2
    expected = softmax(hidden @ w3.T + b3, axis=1)
    np.testing.assert_allclose(scored.to_numpy("probability"), expected, atol=1e-5)
    scaled = np.log(expected / [0.5, 0.3, 0.2])
    np.testing.assert_allclose(scored.to_numpy("scaled_log_likelihood"), scaled, atol=1e-4)
    assert scored.to_numpy("prediction").tolist() == ["cab"[i] for i in expected.argmax(axis=1)]


def test_a_dbn_with_one_output_is_logistic(file):
    model = read_dbn(file(dbn([(b"perceptron", [[2, -1]], [0.5])])))
    assert model.predict_proba(np.array([[3.0, 5.0]]))[0, 1] == pytest.approx(expit(0.5))


def test_a_dbn_without_an_output_layer_is_fine_tuned(file):
    path = file(dbn([(b"rbmgaussbernoulli", RANDOM.normal(size=(16, 2)) * 8, np.full(16, 0.0))]))
    with pytest.raises(ParameterError, match="Pass classes="):
        read_dbn(path)
    model = read_dbn(path, "x", classes=["same", "differ"], random_state=0, learning_rate=0.1)
    assert model.score(xor()) < 0.7
    assert model.set_params(max_iter=15).fit(xor()).score(xor()) > 0.85


def test_a_damaged_dbn_is_refused_at_its_offset(file):
    whole = dbn(LAYERS, [0.5, 0.3, 0.2])
    for length in range(0, len(whole), 7):
        with pytest.raises(DataError, match=r"byte \d+"):
            read_dbn(file(whole[:length]))
    at = whole.index(struct.pack("<ii", 2, 5))
    for sizes, message in {(2**31 - 1,) * 2: f"{at + 8}: .* are left", (-1, 5): f"{at}: "}.items():
        with pytest.raises(DataError, match=f"byte {message}"):
            read_dbn(file(whole[:at] + struct.pack("<ii", *sizes) + whole[at + 8 :]))
    with pytest.raises(DataError, match="does not fit its input"):
        read_dbn(file(dbn(LAYERS[::2])))
    with pytest.raises(DataError, match="a prior is 0"):
        read_dbn(file(dbn(LAYERS, [1, 0, 0])))


def test_sparse_sequences_from_a_ctf_file_are_tagged(file):
    train = labelled(lambda tokens: [tokens[0]] * len(tokens), letters="01")[0]
    lines = (
        f"{id} |word {word}:1 |tag {tag}:1\n"
        for id, (words, tags) in enumerate(train.rows())
        for word, tag in zip(words, tags, strict=True)
    )
    rows = rv.read(
        file("".join(lines), "a.ctf"), streams={"word": {}, "tag": {"format": "category"}}
    )
    assert rv.neural.Tagger("word", label="tag", **SMALL, max_iter=4).fit(rows).score(rows) == 1


def test_a_stray_index_in_a_ctf_file_is_refused_before_it_takes_memory(file):
    rows = rv.read(file("|wide 2000000000:1 |x 0\n|wide 3:1 |x 1\n" * 500, "a.ctf"))
    with pytest.raises(TooLargeError, match="'wide', of 2,000,000,001 slots"):
        rv.neural.Regressor("wide", label="x", embedding_size=512).fit(rows)
    with pytest.raises(TooLargeError, match="of 2,000,000,001 slots"):
        rv.neural.Regressor("x", label="wide").fit(rows)
