"""LangChain and LangGraph. Pass `ToolTraceHandler()` as a callback, or use `instrument()`."""

from tooltrace._errors import require_extra

require_extra("langchain", "langchain_core")

from tooltrace.integrations.langchain._handler import ToolTraceHandler  # noqa: E402
from tooltrace.integrations.langchain._handler import install as _install  # noqa: E402, F401
from tooltrace.integrations.langchain._handler import trace_tool as _trace_tool  # noqa: E402, F401
from tooltrace.integrations.langchain._handler import uninstall as _uninstall  # noqa: E402, F401
from tooltrace.integrations.langchain._runs import locate as _locate  # noqa: E402, F401

__all__ = ["ToolTraceHandler"]
