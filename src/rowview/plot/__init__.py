"""Plots of models and of their output. Each returns matplotlib's axes, to restyle or to save."""

from rowview.plot.classes import confusion, roc
from rowview.plot.models import interactions, loss, topics
from rowview.plot.windows import window

__all__ = ["confusion", "interactions", "loss", "roc", "topics", "window"]
