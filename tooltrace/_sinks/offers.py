"""Decides when a sink must repeat the definitions that a turn names."""

from collections.abc import Callable, Hashable, Iterable

from tooltrace._clock import perf_counter
from tooltrace._model.catalogue import CatalogueEntry, Offer
from tooltrace._rules.history import Recent

# A store may be new, or have erased them, so definitions that are in use are sent this often.
_REPEAT_SECONDS = 900
_REMEMBERED = 10_000


class SentDefinitions:
    """Remembers which definitions and toolsets have lately gone to one place, such as a segment."""

    def __init__(self) -> None:
        self._place: Hashable = None
        self._sent_at: Recent[float] = Recent(_REMEMBERED)

    def send(self, offer: Offer, write: Callable[[list[CatalogueEntry]], Hashable]) -> None:
        """Write the turn, and what its place lacks. `write` returns the place, or None if it fails.

        Each place can then be read without those before it.
        """
        lacking = self._lacking(offer)
        place = write([*lacking, offer.turn])
        if place is None:
            return
        if place != self._place:
            self._place, self._sent_at = place, Recent(_REMEMBERED)
            self._note(lacking)
            sent = {entry.id for entry in lacking}
            lacking = [e for e in offer.entries() if e is not offer.turn and e.id not in sent]
            if lacking and write(lacking) != place:
                return
        self._note(lacking)

    def send_together(self, offer: Offer, write: Callable[[list[CatalogueEntry]], bool]) -> None:
        """Write the turn last, after what has not gone lately. `write` says whether it has gone."""
        lacking = self._lacking(offer)
        if write([*lacking, offer.turn]):
            self._note(lacking)

    def _lacking(self, offer: Offer) -> list[CatalogueEntry]:
        stale = perf_counter() - _REPEAT_SECONDS
        if (self._sent_at.get(offer.toolset.id) or stale) > stale:
            return []
        unsent = (d for d in offer.definitions if (self._sent_at.get(d.id) or stale) <= stale)
        return [*unsent, offer.toolset]

    def _note(self, entries: Iterable[CatalogueEntry]) -> None:
        for entry in entries:
            self._sent_at.put(entry.id, perf_counter())
