"""Compares what models were offered with what they chose, for `tools` and `compare`."""
