"""Lazy, typed, streaming machine-learning pipelines on Polars and Arrow.

A *view* is a plan for rows, with a *schema* that is known before any row is read. A *step* is a
scikit-learn estimator that adds columns to a view, and a *cursor* walks one.

The public names are listed in `__init__.pyi`, and each is imported when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
