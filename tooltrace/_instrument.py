"""Provides `instrument` and `uninstrument`, which hook each framework once it is imported."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from tooltrace._capture import runtime
from tooltrace._errors import InputError
from tooltrace._guard import guarded, reraise_interrupt, warn_once
from tooltrace.integrations._frameworks import (
    FRAMEWORKS,
    Framework,
    require_known_integrations,
    warn_not_covered,
)

_PACKAGE = "tooltrace.integrations"
# The integration's module is watched too. A program may import that first, and then the framework
# finishes loading before its hooks exist.
_WATCHED = {
    module
    for framework in FRAMEWORKS
    for module in (framework.trigger, f"{_PACKAGE}.{framework.module}")
}


class _ImportWatcher:
    """Watches imports from `sys.meta_path`, and hooks each framework once it has loaded."""

    def __init__(self) -> None:
        self._installed: dict[Framework, Any] = {}
        self._skipped: tuple[str, ...] = ()
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return a watched module's usual spec, with a loader that reports when it has run."""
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

    def install(self, framework: Framework) -> None:
        """Install a framework's hooks, if it is fully imported, not skipped and not yet hooked."""
        name, module = framework.name, f"{_PACKAGE}.{framework.module}"
        if framework in self._installed or name in self._skipped or self not in sys.meta_path:
            return
        is_loading = module in sys.modules and not hasattr(sys.modules[module], "_hooks")
        needed = (framework.trigger, framework.confirmed_by or framework.trigger)
        if is_loading or not all(each in sys.modules for each in needed):
            return
        self._installed[framework] = None
        try:
            hooks = self._installed[framework] = import_module(module)._hooks
            hooks.install()
        except Exception as error:
            reraise_interrupt(error)
            warn_not_covered(framework.distribution, f"the integration failed: {error!r}")

    def install_all_except(self, names: tuple[str, ...]) -> None:
        """Hook every framework that is in use, and unhook those in `names`."""
        self._skipped = names
        for framework in FRAMEWORKS:
            if framework.name not in names:
                self.install(framework)
            elif hooks := self._installed.pop(framework, None):
                hooks.uninstall()

    def stop_tooltrace(self) -> None:
        """Stop watching imports, and remove every hook. `uninstrument` finds this by its name."""
        sys.meta_path.remove(self)
        for hooks in filter(None, self._installed.values()):
            hooks.uninstall()


class _NotifyingLoader:
    """Runs a module with its real loader, and then has the watcher hook its framework."""

    def __init__(self, loader: Any, watcher: _ImportWatcher) -> None:
        self._loader = loader
        self._watcher = watcher

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        self._loader.exec_module(module)
        for framework in FRAMEWORKS:
            if name in (framework.trigger, f"{_PACKAGE}.{framework.module}"):
                self._watcher.install(framework)


def instrument() -> None:
    """Record every tool of every supported framework that the program uses, now or later.

    It covers all threads, and agents that were built earlier. Calling it again changes nothing.
    """
    if any(isinstance(finder, _ImportWatcher) for finder in sys.meta_path):
        return
    uninstrument()
    sys.meta_path.insert(0, _ImportWatcher())
    apply_settings()


@guarded
def apply_settings() -> None:
    """If instrumented, apply `skip_integrations`, open the metrics port and start shipping."""
    for watcher in [finder for finder in sys.meta_path if isinstance(finder, _ImportWatcher)]:
        settings = runtime.load_settings()
        try:
            require_known_integrations(settings.skip_integrations)
        except InputError as error:
            warn_once("skip_integrations", str(error))
        watcher.install_all_except(settings.skip_integrations)
        if settings.metrics_port is not None:
            runtime.current()
        runtime.start_shipping()


def uninstrument() -> None:
    """Undo `instrument()`. Tools under `traced` and explicit handlers go on recording."""
    for finder in list(sys.meta_path):
        # By name and not by class, so that a watcher from before a reload is found too.
        if stop := getattr(type(finder), "stop_tooltrace", None):
            stop(finder)
