"""The outputs behind one protocol: spans, the journal and metrics."""
