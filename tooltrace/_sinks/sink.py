"""Declares `Sink`, the protocol of every output. A sink that raises does not affect the others."""

from typing import Protocol

from msgspec.structs import replace

from tooltrace._model.catalogue import Offer
from tooltrace._model.record import CallEvent, CallRecord, CallStart


class Sink(Protocol):
    """Receives each step of every call as a frozen value, and keeps any state by the call's id."""

    @property
    def label(self) -> str:
        """The sink's label in `tooltrace_dropped_records_total`."""

    def on_start(self, start: CallStart, tool_exists: bool, is_sampled: bool) -> None:
        """Note that a call begins. A sink that raises here hears no more of that call.

        Unless `tool_exists`, only the model has named the tool, and may have invented it.
        `is_sampled` says that the call's trace is exported.
        """
        return

    def on_attributes(self, start: CallStart) -> None:
        """Note that a running call has set an attribute. `start` holds all that it has now."""
        return

    def on_event(self, start: CallStart, event: CallEvent) -> None:
        """Note that a call reports progress, or goes on to another attempt."""
        return

    def on_await_retry(self, record: CallRecord) -> None:
        """Note that an attempt has ended. `record` stands if no other attempt follows."""
        return

    def on_end(self, record: CallRecord) -> None:
        """Note that a call has ended.

        If the host is interrupted, this may come twice, or with no `on_start` before it.
        """

    def on_offer(self, offer: Offer) -> None:
        """Note that a model was offered tools, or that an MCP server listed them."""
        return


class InMemorySink(Sink):
    """Keeps the records in a list, for tests and replay."""

    label = "capture"

    def __init__(self) -> None:
        self.records: list[CallRecord] = []

    def on_end(self, record: CallRecord) -> None:
        # Records without attributes share one empty dict, which a test's code could change.
        self.records.append(replace(record, attributes=record.attributes.copy()))
