"""The weights of a deep belief network, in the DBN format that CNTK reads and exports."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rowview.compute.files import PathLike
from rowview.compute.kernels import Array
from rowview.errors import DataError, ParameterError
from rowview.neural import codings
from rowview.neural.network import initial_weights
from rowview.neural.rows import Classifier
from rowview.schema import Column, Schema, Vector
from rowview.schema.keys import KeyIndex
from rowview.views.tables import to_array

_IS_AFFINE = {
    "perceptron": True,
    "rbmisalinearbernoulli": True,
    "rbmgaussbernoulli": False,
    "rbmbernoullibernoulli": False,
}


def read_dbn(
    path: PathLike,
    features: str = "features",
    *,
    classes: Sequence[Any] | None = None,
    activation: str = "logistic",
    **parameters: Any,
) -> Classifier:
    """A fitted classifier with a file's weights. Its `fit` goes on from them.

    Args:
        path: The file.
        features: The vector column that it reads.
        classes: The label of each output. By default they count from 0. A file that does not end
            in a perceptron needs them, and gets a random output layer.
        activation: That of the hidden layers, which the file does not hold.
        parameters: For the `Classifier`, such as `label`.
    """
    mean, deviation, layers, priors = _Reader(Path(path)).network()
    output = layers.pop() if layers[-1][0] == "perceptron" else None
    if output is None and classes is None:
        raise ParameterError(f"{path} has no output layer. Pass classes=, to add one.")
    outputs = len(output[2]) if output else None
    labels = KeyIndex.of(
        to_array(range(max(outputs or 0, 2)) if classes is None else classes, "classes")
    ).values
    if len(labels) < 2 or (outputs and len(labels) != max(outputs, 2)):
        raise ParameterError(f"{len(labels)} classes do not suit the output layer of {path}.")

    step = Classifier(
        features,
        hidden_layer_sizes=[len(bias) for _, _, bias in layers],
        activation=["identity" if _IS_AFFINE[kind] else activation for kind, _, _ in layers],
        head="logistic" if outputs == 1 else "softmax",
        priors=priors is not None and outputs != 1,
        warm_start=True,
    ).set_params(**parameters)
    step.check_parameters()
    step.inputs_ = Schema([Column(features, Vector(pa.float32(), (len(mean),)))])
    step.key_digests_ = {}
    step.codings_ = {features: codings.plain(codings.Numbers(mean, 1 / deviation))}
    step.labels_, step.design_ = labels, step.get_params(deep=False)
    has_priors = priors is not None and len(priors) == len(labels)
    step.priors_ = priors if has_priors else np.full(len(labels), 1 / len(labels))
    random = np.random.default_rng(step.random_state)
    step.weights_ = initial_weights(
        step.blueprint(), random, step.init, step.init_scale, step.gate_biases
    )
    places = [f"body.layers.{i}" for i in range(len(layers))] + ["head.output"]
    for place, (_, weight, bias) in zip(
        places, layers + ([output] if output else []), strict=False
    ):
        step.weights_ |= {f"{place}.weight": weight, f"{place}.bias": bias}
    step.restored()
    return step


class _Reader:
    """Every size is checked against the bytes that are left, before anything is made of it."""

    def __init__(self, path: Path) -> None:
        self.path, self.data, self.offset = path, path.read_bytes(), 0

    def network(self) -> tuple[Array, Array, list[tuple[str, Array, Array]], Array | None]:
        """Each input's mean and deviation, each layer's type, weights and bias, and the priors."""
        if not self.skip(b"DBN\0"):  # which is how the exporter starts
            self.expect(b"DBN\n")
            self.string()
        self.expect(b"BDBN")
        _, count = self.integers()
        if count < 1:
            raise self.error(f"it has {count} layers", self.offset - 4)
        mean = self.vector()
        deviation = self.vector(len(mean), positive=True)
        self.expect(b"BNET")
        layers: list[tuple[str, Array, Array]] = []
        for _ in range(count):
            start = self.offset
            if (kind := self.string()) not in _IS_AFFINE:
                raise self.error(f"{kind!r:.40} is no type of layer", start)
            weight = self.matrix()
            outputs, inputs = weight.shape
            fits = inputs == len(layers[-1][2]) if layers else inputs % len(mean) == 0
            if not (fits and weight.size):
                raise self.error(f"a {inputs} x {outputs} layer does not fit its input", start)
            layers.append((kind, weight, self.vector(outputs)))
            self.matrix()  # the bias of the visible units, which only pre-training uses
        self.expect(b"ENET")
        priors = None
        if not self.skip(b"EDBN"):
            priors = self.vector(len(layers[-1][2]), positive=True)
            self.expect(b"EDBN")
        frames = layers[0][1].shape[1] // len(mean)
        mean, deviation = np.tile([mean, deviation], frames).astype(np.float64)
        return mean, deviation, layers, priors

    def matrix(self) -> Array:
        """Shaped (outputs, inputs), which is (1, length) for a vector."""
        self.expect(b"BMAT")
        self.string()
        start, (inputs, outputs) = self.offset, self.integers()
        if min(inputs, outputs) < 0:
            raise self.error(f"a matrix is {inputs} x {outputs}", start)
        values = np.frombuffer(self.take(4 * inputs * outputs), "<f4").reshape(outputs, inputs)
        if not np.isfinite(values).all():
            raise self.error("a matrix holds NaN or infinity", start)
        self.expect(b"EMAT")
        return values

    def vector(self, length: int | None = None, positive: bool = False) -> Array:
        start, values = self.offset, self.matrix().ravel()
        if not len(values) or length not in (None, len(values)):
            raise self.error(f"expected {length or 'some'} values, not {len(values)}", start)
        if positive and values.min() <= 0:
            raise self.error(f"a deviation or a prior is {values.min()}", start)
        return values

    def integers(self) -> tuple[int, int]:
        return struct.unpack("<ii", self.take(8))

    def string(self) -> str:
        if (end := self.data.find(b"\0", self.offset)) < 0:
            raise self.error("a name never ends", self.offset)
        return self.take(end + 1 - self.offset)[:-1].decode("latin-1")

    def skip(self, tag: bytes) -> bool:
        found = self.data.startswith(tag, self.offset)
        self.offset += len(tag) * found
        return found

    def expect(self, tag: bytes) -> None:
        if not self.skip(tag):
            found = self.data[self.offset : self.offset + 4] or "the end of the file"
            raise self.error(f"expected {tag!r}, not {found!s}", self.offset)

    def take(self, size: int) -> bytes:
        if size > (left := len(self.data) - self.offset):
            raise self.error(f"{size:,} bytes are needed, and {left:,} are left", self.offset)
        self.offset += size
        return self.data[self.offset - size : self.offset]

    def error(self, message: str, offset: int) -> DataError:
        return DataError(f"{self.path}, byte {offset}: {message}.")
