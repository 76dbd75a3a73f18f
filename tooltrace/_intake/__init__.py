"""Brings calls from elsewhere into a local store, and exposes a store's calls as metrics.

This is the one bridge between the write side's rules and the read side's store.

    otlp -> conversion (own_spans, other_spans) -> linking -> store -> totals -> exposition
"""
