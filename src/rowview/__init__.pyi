# The table of public names. The package loads them from here, and so does `load`.

from . import errors as errors
from . import metrics as metrics
from . import testing as testing
from .compute.settings import using as using
from .schema import Batch as Batch
from .schema import Column as Column
from .schema import Key as Key
from .schema import Schema as Schema
from .schema import Vector as Vector
from .steps.chain import Chain as Chain
from .steps.chain import chain as chain
from .steps.learner import Learner as Learner
from .steps.predictor import Predictor as Predictor
from .steps.saving import load as load
from .steps.step import Step as Step
from .text.ngrams import NGrams as NGrams
from .views.cursor import Cursor as Cursor
from .views.opening import read as read
from .views.opening import view as view
from .views.view import View as View
from .views.view import concat as concat
