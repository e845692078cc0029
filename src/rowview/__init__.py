"""Lazy, typed, streaming machine-learning pipelines on Polars and Arrow."""
