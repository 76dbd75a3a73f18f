"""`import tooltrace.auto` is the one-import form of `tooltrace.instrument()`."""

from tooltrace._instrument import instrument as _instrument

_instrument()
