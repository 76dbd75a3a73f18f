"""Declares `Origin`, which the layer that starts a call fills in."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from tooltrace._rules.records import NO_CONTEXT, CallContext

if TYPE_CHECKING:
    from opentelemetry.trace import Span


class Origin(Struct, frozen=True):
    """Describes where a call comes from: its context, its timing and a framework's own span."""

    context: CallContext = NO_CONTEXT
    # This is equal for calls that the model asked for together.
    turn: Hashable = None
    # How long ago the call began, if it is noticed late. None means that nobody knows.
    seconds_ago: float | None = 0.0
    # The tool was invoked outside any agent, so its run id cannot link a retry to it.
    is_standalone: bool = False
    # The framework's own span for the call, which is written on instead of opening another.
    span: Span | None = None
    # Receives each progress message, masked.
    on_progress: Callable[[str], None] | None = None
    # The name under which the model asked for the tool, if the record should have that one.
    requested_name: str | None = None
    # When the call began, if that is known although its duration is not.
    started_at: datetime | None = None
    # The store may yet drop or complete the record, so spans and metrics do not get it.
    is_provisional: bool = False


NO_ORIGIN = Origin()
