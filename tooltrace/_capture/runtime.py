"""Builds the sinks and the hash key from the settings, when they are first needed."""

from __future__ import annotations

import atexit
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tooltrace import _config
from tooltrace._config.tools import MODEL_SDK, Tool, declared_tools, register_declared
from tooltrace._guard import guarded, reraise_interrupt, warn_once
from tooltrace._model.declaration import MAX_LABEL_CHARS
from tooltrace._model.record import DEFAULT_OBJECTIVE, CallRecord
from tooltrace._rules.history import CallHistory
from tooltrace._rules.masking import Hasher
from tooltrace._rules.offers import OfferMaker
from tooltrace._rules.records import (
    CallContext,
    PreparedTool,
    prepare_defaults,
    prepare_tool,
    redactor_for,
)
from tooltrace._sinks import shipping
from tooltrace._sinks.forking import register_after_fork, setup_lock
from tooltrace._sinks.journal import Journal
from tooltrace._sinks.sink import InMemorySink, Sink
from tooltrace._sinks.spans import providers

if TYPE_CHECKING:
    from tooltrace._sinks.metrics import Metrics


class ProcessIdentity:
    """Numbers this process's calls. A forked child gets a new one, to tell its calls apart."""

    def __init__(self) -> None:
        # Ids count up from a random number, which has 24 hex digits and room to count.
        self.call_numbers = itertools.count((int.from_bytes(os.urandom(8)) | 1 << 63) << 32)


class Runtime:
    """Holds the sinks and the hash key for one set of settings.

    With `only`, calls go to that sink alone. `previous` is the runtime that this one replaces.
    """

    spans: providers.SpanRouter | None = None
    _journal: Journal | None = None
    _metrics: Metrics | None = None
    _defaults: PreparedTool | None = None

    def __init__(
        self,
        settings: _config.ResolvedSettings,
        previous: Runtime | None = None,
        only: Sink | None = None,
    ) -> None:
        self.settings = settings
        self.history: CallHistory = previous.history if previous else CallHistory()
        self._offer_makers: dict[bool, OfferMaker] = {}
        self.sinks = (only,) if only else self._open_sinks()
        if previous is not None and previous.spans is not None:
            previous.spans.retire_exporter()

    def prepare(self, tool: Tool) -> PreparedTool:
        """Work out what all calls of `tool` share under these settings, and cache it there."""
        context = CallContext(
            service=self.settings.service,
            release=self.settings.release,
            environment=self.settings.environment,
            host=_hostname(self.settings),
            schema_hash=tool.schema_hash,
        )
        defaults = self._defaults or self._prepare_defaults()
        prepared = prepare_tool(defaults, tool.name, tool.options, context)
        tool.prepared = self.settings, prepared
        if tool.framework != MODEL_SDK:
            self.history.watched_tools.put(tool.called_as, True)
        return prepared

    @cached_property
    def prepared_for_turns(self) -> PreparedTool:
        """The masking and the default fields for a model's turn, which belongs to no tool."""
        return self.prepare(Tool(""))

    def offer_maker(self, *, is_private: bool) -> OfferMaker:
        """Return the maker of offered tools' records. With `is_private`, those have no content."""

        def prepare(name: str) -> PreparedTool:
            # A `traced` function of that name may rename the tool, or keep its content private.
            prepared = self.prepare(Tool(name, framework=MODEL_SDK))
            return replace(prepared, with_content=False) if is_private else prepared

        if is_private not in self._offer_makers:
            self._offer_makers[is_private] = OfferMaker(prepare)
        return self._offer_makers[is_private]

    def declare(self, tool: Tool) -> None:
        """Make the tool's metrics exist at zero, before its first call."""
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
        """Count records that a sink lost. Lost spans also make the next `flush` return False."""
        global _spans_were_lost
        _spans_were_lost |= sink == "spans" and count > 0
        if self._metrics is not None:
            guarded(self._metrics.count_dropped)(self.settings.service, sink, count)

    def count_missed(self, count: int) -> None:
        """Count calls as lost that were seen but never started, and so reach no output."""
        if self._journal is not None:
            self._journal.count_lost(count)

    def _prepare_defaults(self) -> PreparedTool:
        """Read the hash key, and prepare what all tools share.

        This waits for the first call, so that configuring alone creates no store.
        """
        with setup_lock:
            key = os.environ.get(_config.HASH_KEY_VARIABLE)
            key = key or (self._journal.hash_key() if self._journal else None)
            self._defaults = prepare_defaults(self.settings, Hasher(key or _process_key))
        return self._defaults

    def _open_sinks(self) -> tuple[Sink, ...]:
        """Open the outputs that the settings ask for, and return those that every call shares."""
        self._open_metrics()
        if isinstance(self.settings.store, Path):
            self._journal = Journal(self.settings.store, partial(self.count_dropped, "journal"))
        elif isinstance(self.settings.store, _config.Server):
            self._journal = shipping.spool_for(self.settings.store)
            self._journal.count_dropped = partial(self.count_dropped, "journal")
        self.spans = providers.SpanRouter(self.settings, partial(self.count_dropped, "spans"))
        return tuple(sink for sink in (self._journal, self._metrics) if sink is not None)

    def _open_metrics(self) -> None:
        """Register the metrics, create known series at zero, and open the port if one is set."""
        # Imported late: the client reads its multiprocess setting when it is first imported.
        from prometheus_client import REGISTRY

        from tooltrace._sinks.metrics import Metrics
        from tooltrace._sinks.metrics_server import serve_metrics

        settings = self.settings
        registry = settings.metrics_registry or REGISTRY
        try:
            self._metrics = Metrics.for_registry(registry)
            for sink in ("journal", "spans"):
                self.count_dropped(sink, 0)
            for tool in list(declared_tools.values()):
                self.declare(tool)
        except (OSError, ValueError) as error:
            reraise_interrupt(error)
            self._metrics = None
            warn_once("metrics", f"metrics are off: {error}")
        serve_metrics(settings.metrics_host, settings.metrics_port, registry)


def _hostname(settings: _config.Settings) -> str | None:
    """Return the host name to record, or None if the setting is "off"."""
    from socket import gethostname

    name = settings.hostname or gethostname()
    return None if name.lower() == "off" else name


process = ProcessIdentity()
# The runtime that calls use: an open capture's, or else `_configured`. It is None until needed.
active: Runtime | None = None
# Calls that an integration keeps open in case of a retry. They are ended at exit.
awaiting_retry: weakref.WeakSet[Any] = weakref.WeakSet()
# Integrations add functions here, to record what is still pending before the sinks close.
before_close: list[Callable[[], object]] = []
_spans_were_lost = False
_configured: Runtime | None = None
_captures: list[Runtime] = []
# The hash key when neither a variable nor a store gives one.
_process_key = os.urandom(32)


def load_settings() -> _config.ResolvedSettings:
    """Load the settings, and warn of a mistake in them where a command would raise."""
    return _config.load(on_error=lambda error: warn_once(str(error), str(error)))


def current() -> Runtime:
    """Return the active runtime, and build it if there is none yet."""
    if (runtime := active) is not None:
        return runtime
    with setup_lock:
        return active or rebuild()


def rebuild() -> Runtime:
    """Replace the runtime if the settings have changed, and return it."""
    global _configured
    with setup_lock:
        previous, settings = _configured, load_settings()
        if previous is not None and previous.settings == settings:
            return previous
        _configured = Runtime(settings, previous)
        _activate()
        return _configured


def declare(tool: Tool) -> None:
    """Register a `traced` tool's options and metrics before its first call."""
    register_declared(tool)
    if _configured is not None:
        _configured.declare(tool)
    start_shipping()


def start_shipping() -> None:
    """If the store is a server, ship what other processes leave in the spool, from now on.

    This cannot wait for a call: a pool's parent may make none, and it kills its workers.
    """
    if _configured is None and (server := _config.configured_server()):
        shipping.spool_for(server)


def flush(timeout: float) -> bool:
    """Send waiting calls and spans. Say if all arrived in time, with no span dropped meanwhile."""
    global _spans_were_lost
    shipments = shipping.start_flushing(timeout)
    if not (providers.flush(timeout) and all(each.result() for each in shipments)):
        return False
    were_lost, _spans_were_lost = _spans_were_lost, False
    return not were_lost


@contextmanager
def capture_records() -> Iterator[list[CallRecord]]:
    """Send the calls that begin in the block to a list, and to no other sink."""
    collected = InMemorySink()
    runtime = Runtime(load_settings(), only=collected)
    _captures.append(runtime)
    _activate()
    try:
        yield collected.records
    finally:
        _captures.remove(runtime)
        _activate()


def close() -> None:
    """End pending calls and flush the sinks, within a deadline. A later call opens them anew."""
    global _configured, _spans_were_lost
    for call in list(awaiting_retry):
        call.end()
    for step in before_close:
        step()
    with shipping.closing():
        guarded(providers.close)()
    _configured, _spans_were_lost = None, False
    _activate()


def _activate() -> None:
    """Point `active` at the innermost capture's runtime, or else at the configured one."""
    global active
    active = _captures[-1] if _captures else _configured


def _reset_after_fork() -> None:
    global process
    process = ProcessIdentity()


atexit.register(close)
register_after_fork(_reset_after_fork)
