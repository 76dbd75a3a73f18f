"""Masking, outcomes, retry links and the making of records. No clock, context or I/O."""
