"""The outputs and keys in force, built from the settings when they are first needed."""

from __future__ import annotations

import atexit
import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tooltrace import _config
from tooltrace._capture.content import Hasher, Redactor
from tooltrace._capture.history import History
from tooltrace._capture.tool import Prepared, Tool, declared, remember
from tooltrace._guard import report_internal, warn_once
from tooltrace._journal_format import Started
from tooltrace._record import DEFAULT_OBJECTIVE, CallRecord
from tooltrace._sinks.forking import building, in_forked_child
from tooltrace._sinks.journal import Journal
from tooltrace._sinks.providers import Providers

if TYPE_CHECKING:
    from tooltrace._sinks.metrics import Metrics

MAX_LABEL_CHARS = 200
_NOT_YET = datetime.fromtimestamp(0, UTC)
_redactor = lru_cache(256)(Redactor)


class Process:
    """This process's identity. A forked child gets a new one, and leaves its parent's calls be."""

    def __init__(self) -> None:
        # Ids count up from a random number, which has 24 hex digits and room to count.
        self.call_numbers = itertools.count((int.from_bytes(os.urandom(8)) | 1 << 63) << 32)


class Runtime:
    """With `records` given, calls go to that list and nowhere else."""

    def __init__(
        self,
        settings: _config.Settings,
        previous: Runtime | None = None,
        records: list[CallRecord] | None = None,
    ) -> None:
        self.settings = settings
        self.records = records
        self.history: History = previous.history if previous else History()
        self.journal: Journal | None = None
        self.metrics: Metrics | None = None
        self.providers: Providers | None = None
        self._hasher: Hasher | None = None
        if records is not None:
            return
        self._open_metrics()
        if isinstance(settings.store, Path):
            self.journal = Journal(settings.store, partial(self._count_dropped, "journal"))
        self.providers = Providers(settings, partial(self._count_dropped, "spans"))

    @property
    def hasher(self) -> Hasher:
        """Made at the first call, so that configuring creates no store."""
        if self._hasher is None:
            with building:
                key = os.environ.get("TOOLTRACE_HASH_KEY")
                key = key or (self.journal.hash_key() if self.journal else None)
                self._hasher = Hasher(os.fsencode(key) if key else _process_key)
        return self._hasher

    def prepare(self, tool: Tool) -> Prepared:
        """Work out what is the same for all calls of the tool, and leave it with the tool."""
        settings, options = self.settings, tool.options
        redactor = _redactor(settings.redact + options.redact)
        start = Started(
            id="",
            service=settings.service,
            release=settings.release,
            tool=redactor.label(tool.name, MAX_LABEL_CHARS),
            started_at=_NOT_YET,
            schema_hash=tool.schema_hash,
            category=options.category,
            risk=options.risk,
            objective=DEFAULT_OBJECTIVE if options.objective is None else options.objective,
        )
        with_content = settings.capture_content and options.capture_content
        prepared = tool.prepared = Prepared(settings, start, redactor, with_content)
        return prepared

    def declare(self, tool: Tool) -> None:
        if self.metrics is not None:
            start = self.prepare(tool).start
            self.metrics.declare(start.service, start.tool, start.objective)

    def _open_metrics(self) -> None:
        # Imported late: the client reads its multiprocess setting when it is first imported.
        from prometheus_client import REGISTRY

        from tooltrace._sinks.metrics import Metrics
        from tooltrace._sinks.metrics_server import serve_metrics

        settings = self.settings
        registry = settings.metrics_registry or REGISTRY
        try:
            self.metrics = Metrics.of(registry)
            for sink in ("journal", "spans"):
                self._count_dropped(sink, 0)
            for tool in list(declared.values()):
                self.declare(tool)
        except (OSError, ValueError) as error:
            self.metrics = None
            warn_once("metrics", f"metrics are off: {error}")
        serve_metrics(settings.metrics_host, settings.metrics_port, registry)

    def _count_dropped(self, sink: str, count: int) -> None:
        if self.metrics is not None:
            self.metrics.count_dropped(self.settings.service, sink, count)


process = Process()
# What calls use: a capture's runtime if one is open, else `_regular`. None until it is needed.
active: Runtime | None = None
# Each ends calls that an integration is holding back, in case of a retry.
before_exit: list[Callable[[], None]] = []
_regular: Runtime | None = None
_captures: list[Runtime] = []
_process_key = os.urandom(32)


def load_settings() -> _config.Settings:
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
        runtime = _regular = Runtime(settings, previous)
        _activate()
    if previous is not None and previous.providers is not None:
        previous.providers.close()
    return runtime


def declare(tool: Tool) -> None:
    """Make a tool known before its first call."""
    remember(tool)
    if _regular is not None:
        _regular.declare(tool)


def flush(timeout: float) -> bool:
    return _regular is None or _regular.providers is None or _regular.providers.flush(timeout)


@contextmanager
def capturing() -> Iterator[list[CallRecord]]:
    records: list[CallRecord] = []
    runtime = Runtime(load_settings(), records=records)
    _captures.append(runtime)
    _activate()
    try:
        yield records
    finally:
        _captures.remove(runtime)
        _activate()


def close() -> None:
    """End what is pending, within a deadline. The next call would start anew."""
    global _regular
    try:
        for end_held_calls in before_exit:
            end_held_calls()
        if _regular is not None and _regular.providers is not None:
            _regular.providers.close()
    except Exception as error:
        report_internal(error)
    _regular = None
    _activate()


def _activate() -> None:
    global active
    active = _captures[-1] if _captures else _regular


def _become_child() -> None:
    global process
    process = Process()


atexit.register(close)
in_forked_child(_become_child)
