"""The outputs and keys in force, built from the settings when they are first needed."""

from __future__ import annotations

import atexit
import itertools
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tooltrace import _config
from tooltrace._config.options import Options
from tooltrace._config.tools import Tool, declared, remember
from tooltrace._guard import guarded, reraise_interrupt, warn_once
from tooltrace._model.declaration import MAX_LABEL_CHARS
from tooltrace._model.record import DEFAULT_OBJECTIVE, CallRecord
from tooltrace._rules.builder import RecordBuilder, redactor_for
from tooltrace._rules.history import History
from tooltrace._rules.masking import Hasher
from tooltrace._sinks.durations import Durations
from tooltrace._sinks.forking import building, in_forked_child
from tooltrace._sinks.journal import Journal
from tooltrace._sinks.sink import Collected, Sink, listeners_among
from tooltrace._sinks.spans import providers

if TYPE_CHECKING:
    from tooltrace._sinks.metrics import Metrics


class Process:
    """This process's identity. A forked child gets a new one, and leaves its parent's calls be."""

    def __init__(self) -> None:
        # Ids count up from a random number, which has 24 hex digits and room to count.
        self.call_numbers = itertools.count((int.from_bytes(os.urandom(8)) | 1 << 63) << 32)


class Runtime:
    """With `only` given, calls go to that sink and nowhere else."""

    _journal: Journal | None = None
    _metrics: Metrics | None = None
    _hasher: Hasher | None = None

    def __init__(
        self,
        settings: _config.ResolvedSettings,
        previous: Runtime | None = None,
        only: Sink | None = None,
    ) -> None:
        self.settings = settings
        self.history: History = previous.history if previous else History()
        self.listeners = listeners_among((only,) if only else self._open_sinks())
        if previous is not None:
            previous._spans.make_way()

    def builder_for(self, tool: Tool) -> RecordBuilder:
        """Return a builder with what all calls of the tool share, which is worked out once."""
        if tool.prepared is None or tool.prepared[0] is not self.settings:
            settings, options = self.settings, tool.options
            redactor = redactor_for(settings.redact + options.redact)
            with_content = settings.capture_content and options.capture_content
            hasher = self._hasher or self._make_hasher()
            builder = RecordBuilder(redactor, hasher, with_content, file=settings.file)
            builder.note(
                {name: getattr(settings, name) for name in ("service", "release", "environment")}
                | {"host": _host(settings), "tool": tool.name, "schema_hash": tool.schema_hash}
                | declared_facts(options)
            )
            tool.prepared = settings, builder
        prepared: RecordBuilder = tool.prepared[1]
        return prepared.copy()

    def declare(self, tool: Tool) -> None:
        rules = self.settings.file.rules_for(tool.name)
        if self._metrics is not None and rules.record:
            label = redactor_for(self.settings.redact + tool.options.redact).label
            service, name = (label(n, MAX_LABEL_CHARS) for n in (self.settings.service, tool.name))
            objective = (
                rules.objective if tool.options.objective is None else tool.options.objective
            )
            self._metrics.declare(
                service, name, DEFAULT_OBJECTIVE if objective is None else objective
            )

    def count_dropped(self, sink: str, count: int) -> None:
        global _spans_were_lost
        _spans_were_lost |= sink == "spans" and count > 0
        if self._metrics is not None:
            guarded(self._metrics.count_dropped)(self.settings.service, sink, count)

    def _make_hasher(self) -> Hasher:
        """At the first call, so that configuring creates no store."""
        with building:
            key = os.environ.get(_config.HASH_KEY_VARIABLE)
            key = key or (self._journal.hash_key() if self._journal else None)
            self._hasher = Hasher(key or _process_key)
        return self._hasher

    def _open_sinks(self) -> tuple[Sink, ...]:
        self._open_metrics()
        if isinstance(self.settings.store, Path):
            self._journal = Journal(self.settings.store, partial(self.count_dropped, "journal"))
        self._spans = providers.Providers(self.settings, partial(self.count_dropped, "spans"))
        # Spans go first, since the others record their ids.
        sinks = (self._spans, self._journal, self._metrics, Durations())
        return tuple(sink for sink in sinks if sink is not None)

    def _open_metrics(self) -> None:
        # Imported late: the client reads its multiprocess setting when it is first imported.
        from prometheus_client import REGISTRY

        from tooltrace._sinks.metrics import Metrics
        from tooltrace._sinks.metrics_server import serve_metrics

        settings = self.settings
        registry = settings.metrics_registry or REGISTRY
        try:
            self._metrics = Metrics.of(registry)
            for sink in ("journal", "spans"):
                self.count_dropped(sink, 0)
            for tool in list(declared.values()):
                self.declare(tool)
        except (OSError, ValueError) as error:
            reraise_interrupt(error)
            self._metrics = None
            warn_once("metrics", f"metrics are off: {error}")
        serve_metrics(settings.metrics_host, settings.metrics_port, registry)


def declared_facts(options: Options) -> dict[str, object]:
    return {"category": options.category, "risk": options.risk, "objective": options.objective}


def _host(settings: _config.Settings) -> str | None:
    from socket import gethostname

    name = settings.hostname or gethostname()
    return None if name.lower() == "off" else name


process = Process()
# What calls use: a capture's runtime if one is open, else `_regular`. None until it is needed.
active: Runtime | None = None
# Calls that an integration is holding back, in case of a retry.
held_calls: weakref.WeakSet[Any] = weakref.WeakSet()
_spans_were_lost = False
_regular: Runtime | None = None
_captures: list[Runtime] = []
_process_key = os.urandom(32)


def load_settings() -> _config.ResolvedSettings:
    return _config.load(on_error=lambda error: warn_once(str(error), str(error)))


def current() -> Runtime:
    with building:
        return active or rebuild()


def rebuild() -> Runtime:
    """Put the present settings into force, leaving what they did not change."""
    global _regular
    with building:
        previous, settings = _regular, load_settings()
        if previous is not None and previous.settings == settings:
            return previous
        _regular = Runtime(settings, previous)
        _activate()
        return _regular


def declare(tool: Tool) -> None:
    """Make a tool known before its first call."""
    remember(tool)
    if _regular is not None:
        _regular.declare(tool)


def flush(timeout: float) -> bool:
    """Say whether every span since the last flush has got through in time."""
    global _spans_were_lost
    if not providers.flush(timeout):
        return False
    were_lost, _spans_were_lost = _spans_were_lost, False
    return not were_lost


@contextmanager
def capturing() -> Iterator[list[CallRecord]]:
    collected = Collected()
    runtime = Runtime(load_settings(), only=collected)
    _captures.append(runtime)
    _activate()
    try:
        yield collected.records
    finally:
        _captures.remove(runtime)
        _activate()


def close() -> None:
    """End what is pending, within a deadline. The next call would start anew."""
    global _regular, _spans_were_lost
    for call in list(held_calls):
        call.finish()
    guarded(providers.close)()
    _regular, _spans_were_lost = None, False
    _activate()


def _activate() -> None:
    global active
    active = _captures[-1] if _captures else _regular


def _become_child() -> None:
    global process
    process = Process()


atexit.register(close)
in_forked_child(_become_child)
