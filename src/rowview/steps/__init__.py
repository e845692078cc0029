"""Steps: scikit-learn estimators that add columns to views, and the files that hold them."""
