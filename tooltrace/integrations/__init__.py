"""`start_call`, for recording from any framework, and a module for each that is built in."""

from tooltrace.integrations._start_call import start_call

__all__ = ["start_call"]
