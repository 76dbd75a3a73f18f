"""Turns the lines that a program has shipped into lines of the server's own journal.

The program has masked them already. So a line that is within the recorder's limits is kept as it
came, unless the server's settings say something about its tool.
"""

from datetime import timedelta
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from tooltrace._config.file import NO_RULES
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model.catalogue import CatalogueEntry, TurnRecord
from tooltrace._model.declaration import MAX_LABEL_CHARS, TextKind
from tooltrace._model.journal_format import (
    END_PREFIX,
    ClosedLine,
    EventLine,
    ShippedLine,
    StartLine,
    encode_end,
    encode_line,
    kind_and_id,
)
from tooltrace._model.record import FIELDS, MAX_ATTRIBUTES, MAX_EVENTS, CallRecord, Outcome
from tooltrace._rules.masking.arguments import MAX_ARGUMENT_CHARS
from tooltrace._rules.remasking import remask, with_rules
from tooltrace._store.local import lines
from tooltrace._store.local.lines import EndLine
from tooltrace._store.local.loader import MAX_LINE_BYTES

# A longer line is masked and cut anew, which also bounds the text in its attributes and events.
_MAX_UNCUT_BYTES = 16 * 2**10
# A masked identifier ends in a fingerprint.
_FINGERPRINT_CHARS = 24
_MAX_REJECTED_LINES = 1_000


def _bounded_type(name: str, annotation: Any) -> Any:
    """Return the type of a record's field, with the longest value that the recorder writes."""
    field = FIELDS[name]
    if field.text is None or field.type is not str:
        return annotation
    limit = MAX_ARGUMENT_CHARS if name == "arguments" else field.limit
    limit += _FINGERPRINT_CHARS if field.text is TextKind.IDENTIFIER else 0
    text = Annotated[str, msgspec.Meta(min_length=int(name in ("id", "tool")), max_length=limit)]
    return text if name in ("id", "service", "tool") else text | None


_BoundedEnd: Any = msgspec.defstruct(
    "_BoundedEnd",
    [
        (each.name, _bounded_type(each.name, each.type), each.default)
        for each in msgspec.structs.fields(CallRecord)
        if FIELDS[each.name].text
    ],
    bases=(CallRecord,),
    kw_only=True,
    tag_field="line",
    tag="end",
    gc=False,
)
_decode_bounded_end = msgspec.json.Decoder(_BoundedEnd).decode


class CheckedShipment(NamedTuple):
    """A shipment's usable lines, and what was wrong with the others."""

    lines: bytes
    rejected_lines: int
    rejected_calls: int
    cause: str


class ShipmentChecker:
    """Checks shipped lines against the store's limits and the server's settings.

    It caches what the settings say of each tool, so make a new one when they may have changed.
    """

    def __init__(self, sanitizer: Sanitizer) -> None:
        self._sanitizer = sanitizer
        # The tools that the settings say nothing about.
        self._plain_tools: set[str] = set()

    def check(self, body: bytes, sender: str, clock_offset: int) -> CheckedShipment:
        """Return the lines to store. `clock_offset` is in seconds, and is added to their times."""
        kept: list[bytes] = []
        rejected_lines = rejected_calls = 0
        cause = ""
        starts: dict[str, CallRecord] = {}
        shift = timedelta(seconds=clock_offset)
        for line in body.split(b"\n"):
            try:
                if not clock_offset and self._can_store_unchanged(line):
                    kept += line, b"\n"
                elif line.strip():
                    kept.append(self._rewrite_line(line, sender, shift, starts))
            except lines.BAD_LINE as error:
                rejected_lines += 1
                rejected_calls += kind_and_id(line)[0] == b"end"
                # The message can quote a value.
                cause = cause or self._sanitizer.mask_field("agent", str(error)[:MAX_LABEL_CHARS])
                if rejected_lines - rejected_calls > _MAX_REJECTED_LINES:
                    return CheckedShipment(b"", rejected_lines, body.count(END_PREFIX), cause)
        return CheckedShipment(b"".join(kept), rejected_lines, rejected_calls, cause)

    def _can_store_unchanged(self, line: bytes) -> bool:
        """Say whether a line is a call's end that can be stored as it came.

        Nearly every line is, so this is kept quick. A malformed end raises one of `lines.BAD_LINE`.
        """
        if not line.startswith(END_PREFIX):
            return False
        if (call := _decode_if_within_limits(line, len(line))) is None:
            return False
        lines.check_call(call)
        if call.tool not in self._plain_tools:
            rules = self._sanitizer.tool(call.tool).rules
            if rules is not NO_RULES or self._sanitizer.is_stricter_for(call.tool):
                return False
            self._plain_tools.add(call.tool)
        return True

    def _rewrite_line(
        self, line: bytes, sender: str, shift: timedelta, starts: dict[str, CallRecord]
    ) -> bytes:
        """Return the line to store, if any. `starts` has the shipment's starts so far, by id."""
        if len(line) >= MAX_LINE_BYTES:
            raise ValueError(f"a line is over {MAX_LINE_BYTES // 2**20} MiB")
        entry = lines.parse(line)
        if isinstance(entry, EndLine | StartLine):
            if not (entry.id and entry.tool):
                raise ValueError("a call's id or tool is empty")
            if not self._sanitizer.tool(entry.tool).rules.record:
                return b""
            call = self._apply_settings(_shift_times(entry, shift), len(line))
            if isinstance(entry, EndLine):
                return encode_end(call)
            starts.setdefault(entry.id, _shift_times(entry, shift))
            return encode_line(ShippedLine(call.id, sender, StartLine(**asdict(call))))
        if isinstance(entry, EventLine):
            if (start := starts.get(entry.id)) is None:
                return b""  # Nothing says which tool's settings hold for it.
            event = replace(entry.event, at=entry.event.at + shift)
            call = self._apply_settings(replace(start, events=(event,)), len(line))
            return encode_line(EventLine(call.id, call.events[0]))
        if isinstance(entry, CatalogueEntry):
            if isinstance(entry, TurnRecord):
                entry = replace(entry, started_at=entry.started_at + shift)
            kept = self._sanitizer.mask_catalogue_entry(entry)
            return encode_line(kept) if kept else b""
        if isinstance(entry, ClosedLine) and len(entry.id) <= MAX_LABEL_CHARS:
            return encode_line(entry)
        raise ValueError("a program does not ship this kind of line")

    def _apply_settings(self, call: CallRecord, line_bytes: int) -> CallRecord:
        """Apply the server's rules to a start or an end, and mask it anew if that is needed."""
        tool = self._sanitizer.tool(call.tool)
        is_running = call.outcome is None
        if is_running:
            call = replace(call, outcome=Outcome.CANCELLED)
        if (
            self._sanitizer.is_stricter_for(call.tool)
            or _decode_if_within_limits(encode_end(call), line_bytes) is None
        ):
            call = remask(call, tool)
        elif tool.rules is not NO_RULES:
            call = with_rules(call, tool)
        return replace(call, outcome=None) if is_running else call


def _shift_times(call: CallRecord, shift: timedelta) -> CallRecord:
    """Return a plain record of the call, with its times by the server's clock."""
    events = tuple(replace(event, at=event.at + shift) for event in call.events)
    moved = replace(call, started_at=call.started_at + shift, events=events)
    return lines.check_call(CallRecord(**asdict(moved)))


def _decode_if_within_limits(end_line: bytes, shipped_bytes: int) -> CallRecord | None:
    """Decode an end line, or return None if any part is larger than the recorder would write it.

    `shipped_bytes` is the length of the line that the program sent.
    """
    if shipped_bytes > _MAX_UNCUT_BYTES:
        return None
    try:
        call: CallRecord = _decode_bounded_end(end_line)
    except msgspec.ValidationError:
        return None
    if len(call.attributes) > MAX_ATTRIBUTES or len(call.events) > MAX_EVENTS:
        return None
    return call
