"""`start_call`, for recording from any framework, and a module for each that is built in."""

from tooltrace.integrations._calls import start_call

__all__ = ["start_call"]
