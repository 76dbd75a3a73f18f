"""Wraps a framework's functions in hooks, for what its public callbacks do not show.

A hook is called as `hook(proceed, ...)`. Its other parameters name the function's arguments that it
wants. `proceed()` runs the function as it was called, and `proceed(name=value)` replaces one.
"""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tooltrace._guard import guarded, ignoring, reraise_interrupt
from tooltrace.integrations._frameworks import warn_not_covered

Proceed = Callable[..., Any]
_Hook = TypeVar("_Hook", bound=Callable[..., Any])
_ORIGINAL = "__tooltrace_original__"


class Hooks:
    """Declares one framework's hooks, and attaches them by replacing the framework's functions.

    Hooks are never detached, since another library may have wrapped them in the meantime.

    `used_by` names a stable public function that every program needing these hooks calls. If a hook
    cannot be attached, the warning waits for a call of that function, so a program that only
    imports the framework gets none.
    """

    def __init__(self, distribution: str, *, used_by: str | None = None) -> None:
        # Whether `instrument()` is in force. If not, the hooks record only for a handler or
        # middleware that the program has added itself.
        self.is_instrumented = False
        # The functions that could not be hooked, because they are gone or have changed.
        self.missing: list[str] = []
        self.distribution = distribution
        self._used_by = used_by
        # Called by `install`, for a framework that has a public hook to register with.
        self.register: Callable[[], object] = lambda: None
        # Called by `uninstall`.
        self.unregister: Callable[[], object] = lambda: None
        self._pending: list[tuple[str, Callable[..., Any] | None]] = []

    def around(self, *targets: str) -> Callable[[_Hook], _Hook]:
        """Declare a hook around each target: `module:Class.method` or `module:function`."""

        def declare(hook: _Hook) -> _Hook:
            self._pending += [(target, hook) for target in targets]
            return hook

        return declare

    def rely_on(self, *targets: str) -> None:
        """Declare targets that are not hooked, but whose absence deserves the same warning."""
        self._pending += [(target, None) for target in targets]

    def attach(self) -> None:
        """Attach the hooks declared so far, and warn if a target is missing or has changed."""
        pending, self._pending = self._pending, []
        missing = []
        for target, hook in pending:
            try:
                _attach(target, hook) if hook else pkgutil.resolve_name(target)
            except Exception as fault:
                reraise_interrupt(fault)
                missing.append(target.partition(":")[2])
        if missing:
            self.missing += missing
            self._warn_when_used(f"{', '.join(dict.fromkeys(missing))} changed")

    def _warn_when_used(self, cause: str) -> None:
        """Warn at the first call of `used_by`, or now if that function cannot be hooked."""
        warn = functools.cache(guarded(lambda: warn_not_covered(self.distribution, cause)))

        def hook(proceed: Proceed) -> Any:
            if self.is_instrumented:
                warn()
            return proceed()

        async def async_hook(proceed: Proceed) -> Any:
            return await hook(proceed)

        if self._used_by is not None and self.is_instrumented:
            with ignoring(Exception):
                is_async = inspect.iscoroutinefunction(pkgutil.resolve_name(self._used_by))
                _attach(self._used_by, async_hook if is_async else hook)
                return
        warn()

    def install(self) -> None:
        """Start recording all uses of the framework, for `instrument()`."""
        self.is_instrumented = True
        self.attach()
        self.register()

    def uninstall(self) -> None:
        """Go back to recording only for the program's own handlers, for `uninstrument()`."""
        self.is_instrumented = False
        self.unregister()


def _attach(target: str, hook: Callable[..., Any]) -> None:
    """Replace the function at `target` with a wrapper that calls `hook`."""
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{holder}")
    found = inspect.getattr_static(owner, name)
    is_static = isinstance(found, staticmethod)
    found = found.__func__ if is_static else found
    # After a reload, the hook from before is replaced and not wrapped.
    hooked, original = getattr(found, _ORIGINAL, (None, None))
    original = original if original and hooked is found else found
    replacement = functools.wraps(original)(_make_wrapper(hook, original))
    setattr(replacement, _ORIGINAL, (replacement, original))
    setattr(owner, name, staticmethod(replacement) if is_static else replacement)


def _make_wrapper(hook: Callable[..., Any], original: Any) -> Callable[..., Any]:
    """Return a replacement for `original` that calls `hook` with the arguments that it names.

    Raise `TypeError` if `original` lacks one of those parameters, or only one of the two is async.
    """
    parameters = inspect.signature(original).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    positional = [p.name for p in parameters.values() if p.kind < p.VAR_POSITIONAL]
    wanted = list(inspect.signature(hook).parameters)[1:]
    is_async = inspect.iscoroutinefunction(hook)
    if (
        isinstance(original, classmethod)
        or is_async != inspect.iscoroutinefunction(inspect.unwrap(original))
        or not (parameters.keys() >= set(wanted) or inspect.Parameter.VAR_KEYWORD in kinds)
    ):
        raise TypeError(original)

    positions = [
        (name, positional.index(name) if name in positional else sys.maxsize) for name in wanted
    ]

    def call(*args: Any, **kwargs: Any) -> Any:
        """Call the hook with `proceed` and the arguments that it names."""

        def proceed(**replaced: Any) -> Any:
            if not replaced:
                return original(*args, **kwargs)
            leading = [replaced.pop(*given) for given in zip(positional, args, strict=False)]
            return original(*leading, *args[len(leading) :], **kwargs | replaced)

        count = len(args)
        return hook(
            proceed, *[args[at] if at < count else kwargs.get(name) for name, at in positions]
        )

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    return call_async if is_async else call
