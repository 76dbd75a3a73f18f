"""LangChain and LangGraph. Pass `ToolTraceHandler()` as a callback, or use `instrument()`."""

from tooltrace._errors import require_extra

require_extra("langchain", "langchain_core")

from tooltrace.integrations.langchain._handler import ToolTraceHandler, _hooks  # noqa: E402, F401

__all__ = ["ToolTraceHandler"]
