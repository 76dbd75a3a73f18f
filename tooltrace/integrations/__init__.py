"""Explicit forms of `tooltrace.instrument()`, one module for each framework."""
