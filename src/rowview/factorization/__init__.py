"""Models that explain a label by dot products of learned vectors."""
