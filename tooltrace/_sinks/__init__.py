"""The three outputs: spans, metrics and the journal."""
