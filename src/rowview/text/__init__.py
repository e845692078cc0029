"""Steps that read text."""
