"""`instrument` and `uninstrument`: hook each framework as soon as the program has imported it."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tooltrace._capture import runtime
from tooltrace._guard import report_internal, warn_once

# Our module for each framework, which has `_install()` and `_uninstall()`; the module whose import
# shows that the framework is in use; and one that tells it from a program's own of the same name.
_INTEGRATIONS = {
    "langchain": ("langchain_core.tools.base", "langchain_core"),
    "mcp": ("mcp", "mcp.shared.exceptions"),
    "fastmcp": ("fastmcp.server.server", "fastmcp"),
    "_fastmcp_client": ("fastmcp.client.client", "fastmcp"),
    "openai_agents": ("agents", "agents.model_settings"),
    "pydantic_ai": ("pydantic_ai", "pydantic_ai"),
}
_PACKAGE = "tooltrace.integrations"
# A program may import our module first. Then the framework is complete before that module is.
_WATCHED = {
    module: name
    for name, (trigger, _) in _INTEGRATIONS.items()
    for module in (trigger, f"{_PACKAGE}.{name}")
}


class _ImportWatcher:
    """A finder that finds nothing itself. It is on `sys.meta_path` while we are instrumented."""

    def __init__(self) -> None:
        self._installed: dict[str, ModuleType | None] = {}
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _WATCHED or name in self._finding or name in sys.modules:
            return None
        self._finding.add(name)
        try:
            spec = find_spec(name)
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _NotifyingLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def install(self, name: str) -> None:
        if name in self._installed or self not in sys.meta_path:
            return
        ours = sys.modules.get(f"{_PACKAGE}.{name}")
        is_loading = ours is not None and not hasattr(ours, "_install")
        if is_loading or not all(module in sys.modules for module in _INTEGRATIONS[name]):
            return
        self._installed[name] = None
        try:
            integration = self._installed[name] = import_module(f"{_PACKAGE}.{name}")
            integration._install()
        except Exception as error:
            warn_once(name, f"this version of {name} is not supported, so not recorded: {error!r}")

    def stop_tooltrace(self) -> None:
        sys.meta_path.remove(self)
        for integration in filter(None, self._installed.values()):
            try:
                integration._uninstall()
            except Exception as fault:
                report_internal(fault)


class _NotifyingLoader:
    def __init__(self, loader: Any, watcher: _ImportWatcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        self._loader.exec_module(module)
        self._watcher.install(_WATCHED[name])


def instrument() -> None:
    """Record every tool of every supported framework that the program uses, now or later.

    It covers all threads, and agents that were built earlier. Calling it again changes nothing.
    """
    if any(isinstance(finder, _ImportWatcher) for finder in sys.meta_path):
        return
    uninstrument()
    watcher = _ImportWatcher()
    sys.meta_path.insert(0, watcher)
    for name in _INTEGRATIONS:
        watcher.install(name)
    try:
        if runtime.load_settings().metrics_port is not None:
            runtime.current()
    except Exception as fault:
        report_internal(fault)


def uninstrument() -> None:
    """Undo `instrument()`. Tools under `traced` and explicit handlers go on recording."""
    for finder in list(sys.meta_path):
        # By name and not by class, so that a watcher from before a reload is found too.
        if stop := getattr(type(finder), "stop_tooltrace", None):
            stop(finder)
