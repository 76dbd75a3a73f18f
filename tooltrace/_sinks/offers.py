"""Decides when a sink must repeat the definitions that a turn names."""

from collections.abc import Callable, Hashable, Iterable

from tooltrace._clock import perf_counter
from tooltrace._model.catalogue import CatalogueEntry, Offer
from tooltrace._rules.history import RecentCache

# A store may be new, or have erased them, so definitions that are in use are sent this often.
_REPEAT_SECONDS = 900
_MAX_REMEMBERED = 10_000


class SentDefinitions:
    """Remembers which definitions and toolsets a sink has sent lately, to avoid repeating them."""

    def __init__(self) -> None:
        self._destination: Hashable = None
        self._sent_at: RecentCache[float] = RecentCache(_MAX_REMEMBERED)

    def send(self, offer: Offer, write: Callable[[list[CatalogueEntry]], Hashable]) -> None:
        """Write the turn, with the definitions that its destination does not have yet.

        `write` returns the destination, such as a segment's path, or None if it fails. A new
        destination gets all the turn's definitions, so that it can be read without earlier ones.
        """
        entries = self._unsent_entries(offer)
        destination = write([*entries, offer.turn])
        if destination is None:
            return
        if destination != self._destination:
            self._destination, self._sent_at = destination, RecentCache(_MAX_REMEMBERED)
            self._mark_sent(entries)
            sent = {entry.id for entry in entries}
            entries = [e for e in offer.entries() if e is not offer.turn and e.id not in sent]
            if entries and write(entries) != destination:
                return
        self._mark_sent(entries)

    def send_together(self, offer: Offer, write: Callable[[list[CatalogueEntry]], bool]) -> None:
        """Write the turn and its unsent definitions in one piece, such as a span.

        `write` gets the turn last, and says whether the entries were sent.
        """
        entries = self._unsent_entries(offer)
        if write([*entries, offer.turn]):
            self._mark_sent(entries)

    def _unsent_entries(self, offer: Offer) -> list[CatalogueEntry]:
        """Return the offer's definitions and toolset that have not been sent lately."""
        stale = perf_counter() - _REPEAT_SECONDS
        if (self._sent_at.get(offer.toolset.id) or stale) > stale:
            return []
        unsent = (d for d in offer.definitions if (self._sent_at.get(d.id) or stale) <= stale)
        return [*unsent, offer.toolset]

    def _mark_sent(self, entries: Iterable[CatalogueEntry]) -> None:
        for entry in entries:
            self._sent_at.put(entry.id, perf_counter())
