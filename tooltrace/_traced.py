"""Provides `traced`, in all its forms."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from tooltrace._capture.wrappers import wrap
from tooltrace._config.options import Options, TraceOptions, parse_options
from tooltrace._errors import InputError
from tooltrace.integrations._langchain_presence import is_langchain_tool, langchain_origin

_Target = TypeVar("_Target")
_NO_TARGET: Any = object()


@overload
def traced(target: _Target, /, **options: Unpack[TraceOptions]) -> _Target: ...
@overload
def traced(**options: Unpack[TraceOptions]) -> Callable[[_Target], _Target]: ...
def traced(target: Any = _NO_TARGET, /, **options: Unpack[TraceOptions]) -> Any:
    """Record the calls of a function, a LangChain tool, or a list or dict of them.

    Gives back the same kind of thing, with its name, docstring, signature and schema unchanged.

    Options:
        name: recorded in place of the tool's own. In a dict, a function's key is its name.
        error_if: takes the result and replaces the built-in rules for returned failures. False
            is success, true a failure, and a string the error type.
        redact: argument names and compiled patterns to mask, besides the built-in ones.
        capture_content: false keeps arguments, results and messages out of every output.
        category: tools of one category are compared with each other.
        risk: "read", "write", "external_write" or "irreversible".
        cost: charged for each attempt that ran.
        objective: the target success rate, 0.95 unless set.
    """
    checked = parse_options(options)
    if target is _NO_TARGET:
        return lambda target: _trace(target, checked)
    return _trace(target, checked)


def _trace(target: Any, options: Options, key: object = None) -> Any:
    """Trace one tool, or each tool in a collection. `key` is the tool's key in a dict."""
    if isinstance(target, list | tuple | dict):
        if options.name is not None:
            raise InputError("name cannot be given to several tools at once")
        if isinstance(target, dict):
            return {key: _trace(tool, options, key) for key, tool in target.items()}
        return (list if isinstance(target, list) else tuple)(_trace(t, options) for t in target)
    if is_langchain_tool(target):
        from tooltrace.integrations.langchain._handler import trace_tool

        return trace_tool(target, options)
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_trace(target.__func__, options))
    if isinstance(target, type) or not callable(target):
        kind = "a class" if isinstance(target, type) else type(target).__name__
        raise TypeError(
            f"traced takes a function, a LangChain tool, or a list or dict of them, not {kind}"
        )
    return wrap(
        target, options._replace(name=key) if isinstance(key, str) else options, langchain_origin
    )
