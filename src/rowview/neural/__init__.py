"""Neural networks from a few settings, as steps. They need the `neural` extra, which is PyTorch.

Every network is made of the same parts: inputs, a body, perhaps a decoder, and a head.
"""

# ruff: noqa: E402
from rowview.errors import import_extra

import_extra("torch", "neural")

from rowview.neural.builder import UnusedSettingWarning, from_cntk
from rowview.neural.dbn import read_dbn
from rowview.neural.evaluation import Evaluation
from rowview.neural.forecaster import Forecaster
from rowview.neural.language_model import LanguageModel
from rowview.neural.rows import Classifier, Regressor
from rowview.neural.sequence_to_sequence import SequenceToSequence
from rowview.neural.tagger import Tagger
from rowview.neural.word_classes import read_word_classes

__all__ = [
    "Classifier",
    "Evaluation",
    "Forecaster",
    "LanguageModel",
    "Regressor",
    "SequenceToSequence",
    "Tagger",
    "UnusedSettingWarning",
    "from_cntk",
    "read_dbn",
    "read_word_classes",
]
