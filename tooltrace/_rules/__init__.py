"""Masking, outcomes, retry links and the record builder. No clock, context or I/O."""
