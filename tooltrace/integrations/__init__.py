"""`start_call` and `tools_offered`, for any framework, and a module for each that is built in."""

from tooltrace.integrations._start_call import start_call
from tooltrace.integrations._tools_offered import tools_offered

__all__ = ["start_call", "tools_offered"]
