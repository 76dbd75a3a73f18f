"""Writes calls to the outputs, which share one protocol: spans, the journal and metrics."""
