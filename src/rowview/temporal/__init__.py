"""Steps over time series: windows for sequence models, and lags for tabular ones."""
