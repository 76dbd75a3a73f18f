"""Writes a model's turn as a span of no length, which now and then carries the definitions too."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from tooltrace._model import span_format
from tooltrace._model.catalogue import CatalogueEntry, DefinitionRecord, Offer
from tooltrace._model.journal_format import encode_line
from tooltrace._sinks.offers import SentDefinitions
from tooltrace._sinks.spans.writer import SpanWriter, to_nanoseconds

# Takes a span's attributes and time, and says whether the span is exported.
WriteSpan = Callable[[dict[str, str], int], bool]


class TurnSpans:
    """Writes turns for one tracer provider or exporter."""

    def __init__(self, write: WriteSpan, writer: SpanWriter) -> None:
        self._write, self._with_content = write, writer.with_messages
        self._sent = SentDefinitions()

    def on_offer(self, offer: Offer) -> None:
        """Write the turn as a span, with any definitions that have not been sent lately."""

        def write(entries: list[CatalogueEntry]) -> bool:
            """Write one span that holds the turn, which comes last, and the entries before it."""
            *definitions, turn = entries
            attributes = {span_format.TURN_KEY: encode_line(turn).decode().rstrip()}
            if definitions:
                entries_to_send = list(map(self._apply_content_setting, definitions))
                attributes[span_format.DEFINITIONS_KEY] = msgspec.json.encode(
                    entries_to_send
                ).decode()
            return self._write(attributes, to_nanoseconds(offer.turn.started_at))

        self._sent.send_together(offer, write)

    def _apply_content_setting(self, entry: CatalogueEntry) -> CatalogueEntry:
        """Remove a definition's description and schema if spans are to carry no content."""
        if isinstance(entry, DefinitionRecord) and not self._with_content:
            return replace(entry, description=None, schema=None)
        return entry
