"""A step from the SimpleNetworkBuilder block of a CNTK configuration."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rowview.compute.files import PathLike
from rowview.errors import DataError, ParameterError
from rowview.neural.config import Block, Entry, boolean, read_config, up_to
from rowview.neural.language_model import LanguageModel
from rowview.neural.rows import Classifier, Regressor
from rowview.neural.sequence_to_sequence import SequenceToSequence
from rowview.neural.step import NeuralStep
from rowview.neural.tagger import Tagger

T = TypeVar("T")

_ACTIVATIONS = {
    "sigmoid": "logistic",
    "tanh": "tanh",
    "rectifiedlinear": "relu",
    "none": "identity",
}
_HEADS = {
    "crossentropywithsoftmax": "softmax",
    "logistic": "logistic",
    "squareerror": "squared_error",
    "classcrossentropywithsoftmax": "class_softmax",
    "noisecontrastiveestimation": "nce",
    "noisecontrastiveestimationnode": "nce",
    "crf": "crf",
}
_FAMILIES = {
    "SIMPLENET": Classifier,
    **dict.fromkeys(["SIMPLERNN", "DEEPRNN", "LSTM", "CRF", "TRANSDUCER", "BITRANSDUCER"], Tagger),
    **dict.fromkeys(["CLASSLM", "CLASSLSTM", "CLSTM", "NCELSTM", "LBLM", "NPLM"], LanguageModel),
    "ALIGNMENTSIMILARITYGENERATOR": SequenceToSequence,
}
_ALIASES = {
    "UNIDIRECTIONALLSTMWITHPASTPREDICTION": "TRANSDUCER",
    "BIDIRECTIONALLSTMWITHPASTPREDICTION": "BITRANSDUCER",
    "JOINTCONDITIONALBILSTMSTREAMS": "BITRANSDUCER",
    "ALIGNMENTSIMILARITYGFORWARDDECODER": "ALIGNMENTSIMILARITYGENERATOR",
}
_SIMPLE_CELLS = ("SIMPLERNN", "DEEPRNN", "CLASSLM", "NPLM")
# No real network comes near these. They keep a number in a file from filling the memory.
_SIZE, _ORDER, _NOISE = up_to(2**31 - 1), up_to(1000), up_to(100_000)
_WIDEST = 1_000_000


class UnusedSettingWarning(UserWarning):
    """A configuration has keys that rowview does not honour. `keys` says why, for each."""

    keys: dict[str, str]


def from_cntk(
    path: PathLike | Sequence[PathLike],
    command: str | None = None,
    *,
    variables: Mapping[str, object] | None = None,
    **parameters: Any,
) -> NeuralStep:
    """The unfitted step that a CNTK configuration describes.

    Every key that the command holds or inherits, and that is not honoured in full, is listed in one
    `UnusedSettingWarning`. One is `layerSizes`, whose first and last sizes follow the data.

    Args:
        path: A file, or several to read in order.
        command: The block that holds the builder, if there is more than one.
        variables: Top-level values, as on CNTK's command line.
        parameters: For the step, such as its columns. They override the configuration.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    blocks = [block for block in read_config(paths, variables or {}).walk() if _is_builder(block)]
    if command is not None:
        blocks = [block for block in blocks if command.lower() in str(block).lower().split(".")]
    builders = [_Builder(block) for block in blocks]
    encoders = [builder for builder in builders if builder.family == "LSTMENCODER"]
    if len(builders := [each for each in builders if each not in encoders]) != 1:
        found = ", ".join(str(builder.block) for builder in builders) or "none"
        fix = "An LSTMENCODER also needs a decoder." if encoders else "A builder has layerSizes."
        fix = "Choose one with command=." if builders else fix
        raise DataError(f"Expected one builder in {paths[-1]}, and found {found}. {fix}")

    builder = builders[0]
    kind, settings = builder.step(encoders[0] if encoders else None)
    if builder.family == "CLSTM" and not parameters.get("features"):
        raise ParameterError("A CLSTM is conditioned on side features. Name them in features=.")
    step = kind(**settings | parameters)
    step.check_parameters()
    if unused := builder.unused():
        listed = "".join(f"\n  {key}: {reason}" for key, reason in unused.items())
        warning = UnusedSettingWarning(f"These keys of {paths[-1]} are not honoured:{listed}")
        warning.keys = unused
        warnings.warn(warning, stacklevel=2)
    return step


def _is_builder(block: Block) -> bool:
    """True for an innermost block with sizes. Those further out are there to be inherited."""
    return [each for each in block.walk() if _has_sizes(each)] == [block]


def _has_sizes(block: Block) -> bool:
    is_named = block.entry and block.entry.key.lower() == "simplenetworkbuilder"
    return block.find("layerSizes") is not None if is_named else "layersizes" in block.entries


class _Builder:
    """Reads a block, and keeps track of the keys that it has used."""

    def __init__(self, block: Block) -> None:
        self.block, self.used, self.reasons = block, set[Entry](), dict[Entry, str]()
        family = self.get("rnnType", str.upper, "SIMPLENET")
        self.family = _ALIASES.get(family, family)
        if self.family not in (*_FAMILIES, "LSTMENCODER"):
            raise self.error("rnnType", f"cannot be {family!r}.")
        self.sizes = self.array("layerSizes", _SIZE)
        if len(self.sizes) < 2 or min(self.sizes) < 1:
            raise self.error("layerSizes", "needs two positive sizes or more.")
        if max(self.sizes[1:-1], default=0) > _WIDEST:
            raise self.error("layerSizes", f"has a layer wider than {_WIDEST:,}.")

    def entry(self, key: str) -> Entry | None:
        """`key` may start with the name of a block beside this one, as in "SGD.maxEpochs"."""
        block, (outer, _, key) = self.block, key.rpartition(".")
        if outer and (beside := block.find(outer)) and isinstance(beside.value, Block):
            block = beside.value
        if (entry := block.find(key)) is None:
            return None
        self.used.add(entry)
        return None if entry.text().lower() == "default" else entry

    def get(self, key: str, kind: Callable[[str], T], default: T) -> T:
        return entry.read(kind) if (entry := self.entry(key)) else default

    def array(self, key: str, kind: Callable[[str], T]) -> list[T]:
        return entry.items(kind) if (entry := self.entry(key)) else []

    def error(self, key: str, message: str) -> DataError:
        if entry := self.entry(key) or self.block.find(key):
            return entry.error(message)
        return self.error("layerSizes", f"has no {key} beside it, which {message}")

    def decline(self, key: str, reason: str) -> None:
        if entry := self.entry(key):
            self.reasons[entry] = reason

    def step(self, encoder: "_Builder | None") -> tuple[Any, dict[str, Any]]:
        kind, head = _FAMILIES[self.family], self._head()
        settings = self._training() | self._layers()
        ends = f"{self.sizes[0]} inputs and {self.sizes[-1]} outputs"
        self.decline("layerSizes", f"its hidden sizes are used, but the data decides the {ends}")
        if head == "squared_error" and self.family in ("SIMPLENET", "SIMPLERNN", "DEEPRNN", "LSTM"):
            return Regressor, settings
        if kind in (Classifier, Tagger):
            allowed = ["crf"] if self.family == "CRF" else ["softmax", "logistic"]
            settings["priors"] = self.get("needPrior", boolean, False)
        else:
            allowed = ["softmax", "class_softmax", "nce"]
            settings |= self._word_head(head)
        if head not in allowed:
            raise self.error("trainingCriterion", f"does not suit the rnnType {self.family}.")
        if kind is SequenceToSequence:
            hidden = settings["hidden_layer_sizes"]
            settings |= {"decoder_layer_sizes": hidden, "activation": "tanh"}
            settings["hidden_layer_sizes"] = self._encoder(encoder) if encoder else hidden[:1]
        return kind, settings | {"head": head}

    def _head(self) -> str:
        head = self.get("trainingCriterion", lambda name: _HEADS[name.lower()], "")
        if not head and _FAMILIES[self.family] is not SequenceToSequence:
            raise self.error("trainingCriterion", "is required.")
        evaluated = self.get("evalCriterion", str.lower, "errorprediction")
        if _HEADS.get(evaluated) != head and evaluated not in (
            "errorprediction",
            "classificationerror",
        ):
            self.decline("evalCriterion", "evaluate() reports the error rate and the perplexity")
        return "crf" if (self.family, head) == ("CRF", "softmax") else head or "class_softmax"

    def _training(self) -> dict[str, Any]:
        rates = self.array("SGD.dropoutRate", float) or [0.0]
        if len(set(rates)) > 1:
            self.decline("SGD.dropoutRate", "only its last value is used")
        settings = {
            "init": "uniform" if self.get("uniformInit", boolean, True) else "normal",
            "init_scale": self.get("initValueScale", float, 1.0),
            "standardize": self.get("applyMeanVarNorm", boolean, False),
            "dropout": rates[-1] if self.get("addDropoutNodes", boolean, False) else 0.0,
        }
        passes = self.get("SGD.maxEpochs", int, 0)
        return settings | ({"max_iter": passes} if passes else {})

    def _layers(self) -> dict[str, Any]:
        family = self.family
        can_embed = family != "SIMPLENET" and family not in _SIMPLE_CELLS
        order = self.get("lookupTableOrder", _ORDER, 0) if can_embed else 0
        embeds = order > 0 or family in ("CLASSLSTM", "CLSTM", "TRANSDUCER", "BITRANSDUCER")
        hidden = self.sizes[1 + embeds : -1]
        types = self.array("layerTypes", lambda name: _ACTIVATIONS[name.lower()]) or ["logistic"]
        activations = [types[min(i + embeds, len(types) - 1)] for i in range(len(hidden))]
        settings: dict[str, Any] = {"hidden_layer_sizes": hidden, "activation": activations}
        if family == "SIMPLENET":
            return settings

        # A one-hot vector times the first layer's weights is an embedding as wide as that layer.
        settings["embedding_size"] = self.sizes[1]
        settings["initial_state"] = self.get("defaultHiddenActivity", float, 0.1)
        if _FAMILIES[family] is not LanguageModel:
            settings |= {"bidirectional": family == "BITRANSDUCER", **self._context(order)}
        elif order > 1:
            settings["look_back"] = order - 1
        if family == "LBLM":
            self.decline("layerTypes", "a log-bilinear model is linear")
            self.decline("defaultHiddenActivity", "the steps before the first are zero")
            if order > 1:
                self.decline("lookupTableOrder", "maOrder alone sets how far it looks back")
            order = self.get("maOrder", _ORDER, 0)
            return settings | {"cell": None, "activation": "identity", "look_back": order}
        if family in _SIMPLE_CELLS:
            return settings | self._simple_cells(activations)
        return settings | self._lstm_cells(hidden, embeds, types[0])

    def _context(self, order: int) -> dict[str, int]:
        """The reader stacks `order` words at each step, and its wordContext says which."""
        if order < 2:
            return {}
        shifts = self.array("reader.wordContext", int) or list(range(1 - order, 1))
        first, last = min(*shifts, 0), max(*shifts, 0)
        if not len(set(shifts)) == last - first + 1 == order:
            raise self.error("reader.wordContext", f"must be {order} neighbours that include 0.")
        return {"look_back": -first, "look_ahead": last}

    def _listed(self, count: int, embeds: bool = False) -> set[int]:
        """The recurrent layers, from 0. CNTK counts from 1, and an embedding is its first."""
        listed = {number - 1 - embeds for number in self.array("recurrentLayer", int)}
        if not listed <= set(range(-embeds, count)):
            raise self.error("recurrentLayer", f"must name layers from 1 to {count + embeds}.")
        return listed - {-1}

    def _simple_cells(self, activations: list[str]) -> dict[str, Any]:
        count = len(activations)
        listed = self._listed(count) or set(range(count if self.family == "DEEPRNN" else 0))
        settings: dict[str, Any] = {"cell": "rnn"}
        if self.family == "NPLM":
            listed -= {0}
            if not listed:
                self.decline("defaultHiddenActivity", "the steps before the first are zero")
            settings |= {"look_back": 4, "activation": ["tanh", *activations[1:]][:count]}
        if any(activations[i] == "identity" for i in listed):
            self.decline("layerTypes", "a recurrent layer cannot be linear, and uses tanh")
        return settings | {"recurrent_layers": sorted(listed)}

    def _lstm_cells(self, hidden: list[int], embeds: bool, gate: str) -> dict[str, Any]:
        family, gates = self.family, ("input", "forget", "output")
        if not hidden:
            raise self.error("layerSizes", f"has no size for an LSTM layer of the {family}.")
        if gate != "logistic":
            self.decline("layerTypes", "an LSTM's gates are always logistic")
        for name in gates:
            if self.get(f"const{name}GateValue", boolean, False):
                self.decline(f"const{name}GateValue", "torch's LSTM cannot pin a gate")
        settings: dict[str, Any] = {
            "gate_biases": tuple(self.get(f"{name}GateInitVal", float, -1.0) for name in gates)
        }
        if family in ("LSTM", "NCELSTM", "CRF"):
            listed = self._listed(len(hidden), embeds) | (set() if family == "CRF" else {0})
            settings["recurrent_layers"] = sorted(listed)
        else:
            self.decline("recurrentLayer", f"every hidden layer of a {family} is an LSTM")
        if family == "NCELSTM":
            settings["direct"] = self.get("directConnect", boolean, False)
        if family.endswith("TRANSDUCER"):
            cut = -1 if family == "BITRANSDUCER" else 0
            settings |= {"hidden_layer_sizes": hidden[:cut], "decoder_layer_sizes": hidden[cut:]}
            settings["activation"] = "tanh"
        return settings

    def _word_head(self, head: str) -> dict[str, Any]:
        if self.get("vocabSize", int, self.sizes[-1]) != self.sizes[-1]:
            raise self.error("vocabSize", f"must equal the last of layerSizes, {self.sizes[-1]}.")
        if head == "nce":
            return {"noise_samples": self.get("noise_number", _NOISE, LanguageModel.noise_samples)}
        return {"word_classes": self.get("nbrClass", int, None)} if head == "class_softmax" else {}

    def _encoder(self, encoder: "_Builder") -> list[int]:
        order = encoder.get("lookupTableOrder", _ORDER, 0)
        if order > 1:
            encoder.decline("lookupTableOrder", "the encoder reads one word a step")
        encoder.decline("layerSizes", "the data decides the inputs, and the decoder the embedding")
        self.used |= encoder.used
        self.reasons |= encoder.reasons
        return encoder.sizes[1 + (order > 0) :]

    def unused(self) -> dict[str, str]:
        """The keys that the command holds or inherits, and that did not have their effect."""
        *_, root = self.block.scopes()
        return dict(self._unused_in(root))

    def _unused_in(self, block: Block) -> Iterator[tuple[str, str]]:
        """A block that gave nothing counts as one key, and another command as none."""
        for entry in block.entries.values():
            key, inner = f"{block}.{entry.key}".lstrip("."), entry.value
            if entry in self.reasons:
                yield key, self.reasons[entry]
            elif not isinstance(inner, Block):
                if entry not in self.used and not entry.is_variable:
                    yield key, "nothing here reads it"
            elif inner in self.block.scopes() or any(inner in e.owner.scopes() for e in self.used):
                yield from self._unused_in(inner)
            elif "action" not in inner.entries and not any(map(_has_sizes, inner.walk())):
                yield key, "nothing here reads it"
