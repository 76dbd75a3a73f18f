"""Describes a tool once, before any call, and keeps track of the tools given to `traced`."""

import hashlib
import inspect
import json
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from tooltrace._config.options import NO_OPTIONS, Options

# `traced` sets this attribute on its wrapper, and `functools.wraps` copies it to outer decorators.
MARK = "__tooltrace__"
# The `framework` of a tool that is known only from a model's messages.
MODEL_SDK = "model_sdk"
_MAX_CACHED_HASHES = 2_000
_hashes: dict[tuple[str, str | None], tuple[object, str | None]] = {}


class Tool:
    """Describes a tool as one layer sees it: a `traced` wrapper, or a framework's hook."""

    options: Options

    def __init__(
        self,
        name: str,
        framework: str | None = None,
        functions: Iterable[object] = (),
        options: Options = NO_OPTIONS,
        schema_hash: str | None = None,
    ) -> None:
        """Describe a tool. The options of any `traced` on `functions` fill gaps in `options`."""
        functions = [function for function in functions if function is not None]
        marks = [mark for function in functions if (mark := traced_tool_of(function))]
        for mark in marks:
            options = options.with_defaults(mark.options)
        if framework and not functions and (namesake := declared_tools.get(name)):
            options = options.with_defaults(namesake.options)
        if framework and not marks and name in privacy_by_name:
            # A `traced` function of the same name may run inside this call. Its privacy options
            # must apply now, before the arguments are written.
            options = options.with_defaults(privacy_by_name[name])
        # The runtime keeps here what it has worked out for all the tool's calls.
        self.prepared: tuple[object, Any] = (None, None)
        self.called_as = name
        self.name = options.name or name
        self.options = options
        self.framework = framework
        self.schema_hash = schema_hash
        # If this is false, only the model has named the tool, and may have invented it.
        self.exists = schema_hash is not None or any(map(callable, functions))
        self._function = _weak_if_possible(_unwrap(next(iter(functions), None)))
        # This layer's identity. If it turns up twice in one call, the tool is calling itself.
        self.layer: object = framework or object()
        # The `traced` layers that a call of this one goes through.
        self.inner_layers: set[object] = {
            layer for mark in marks for layer in (mark.layer, *mark.inner_layers)
        }

    @property
    def function(self) -> object:
        """The undecorated function. It is held weakly, so that a cached `Tool` lets it go."""
        return self._function()

    def is_same_as(self, inner: "Tool") -> bool:
        """Say whether `inner`, which a layer further in sees, is this same tool."""
        if inner.layer in self.inner_layers:
            return True
        if self.framework is None and inner.framework is None:
            return False
        if self.function is not None and self.function is inner.function:
            return True
        return self.name == inner.name or self.called_as == inner.called_as


# The tools given to `traced`, by name, for calls that are refused before they reach one.
declared_tools: weakref.WeakValueDictionary[str, Tool] = weakref.WeakValueDictionary()
# The strictest privacy that any `traced` tool of each name has asked for, even a deleted one.
privacy_by_name: dict[str, Options] = {}


def register_declared(tool: Tool) -> None:
    """Register a `traced` tool and its privacy options, under both of its names."""
    privacy = tool.options.privacy()
    for name in {tool.called_as, tool.name}:
        declared_tools[name] = tool
        if privacy != NO_OPTIONS:
            privacy_by_name[name] = privacy.with_defaults(privacy_by_name.get(name, NO_OPTIONS))


def strictest_privacy() -> Options:
    """Return the privacy options of all `traced` tools combined."""
    return reduce(
        Options.with_defaults,
        (t.options.privacy() for t in list(declared_tools.values())),
        NO_OPTIONS,
    )


def traced_tool_of(function: object) -> Tool | None:
    """Return the tool of the `traced` that a call of `function` goes through, if there is one."""
    for holder in (function, type(function).__call__):
        if isinstance(tool := getattr(getattr(holder, MARK, None), "tool", None), Tool):
            return tool
    return traced_tool_of(function.func) if isinstance(function, partial) else None


def hash_definition(description: str | None, schema: object) -> str:
    """Return the `schema_hash` of a definition, the same in every process."""
    text = json.dumps([description or "", schema], sort_keys=True, default=lambda _: None)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def cached_hash(name: str, description: str | None, schema: object) -> str | None:
    """Return the `schema_hash` of a definition, or None if there is none to hash.

    Frameworks remake their tool objects freely, so the cache goes by what a definition is made of.
    """
    if description is None and schema is None:
        return None
    known = _hashes.get((name, description))
    if known is None or (known[0] is not schema and known[0] != schema):
        known = schema, None
        with suppress(TypeError, ValueError):  # A schema may not be JSON.
            known = schema, hash_definition(description, schema)
        if len(_hashes) >= _MAX_CACHED_HASHES:
            _hashes.clear()
        _hashes[name, description] = known
    return known[1]


def _unwrap(function: Any) -> object:
    """Return the function below any method binding and decorators."""
    function = getattr(function, "__func__", function)
    return inspect.unwrap(function) if callable(function) else function


def _weak_if_possible(target: object) -> Callable[[], object]:
    try:
        return weakref.ref(target)
    except TypeError:
        return lambda: target
