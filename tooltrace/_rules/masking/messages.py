"""The one road from a value to a message: what a result's preview would hide stays hidden."""

import json
import weakref

from tooltrace._rules.masking.echoes import merged
from tooltrace._rules.masking.json_text import MAX_MEASURED_CHARS, StandIn
from tooltrace._rules.masking.output import result_text
from tooltrace._rules.masking.redactor import Redactor
from tooltrace._rules.masking.snapshot import Snapshot

_BUILT_IN = Redactor()
# Enough to fill the longest message.
_MAX_VALUES = 3_000


def message_text(value: object, redactor: Redactor = _BUILT_IN) -> str:
    """Return a value as text, without the parts that only its structure shows to be secret.

    The text still has to pass `Redactor.text`, as any string does.
    """
    if type(value) in (str, bytes, bytearray) or value is None:
        return result_text(value)
    copy = Snapshot(redactor, MAX_MEASURED_CHARS, _MAX_VALUES).take(value)
    if type(copy) is StandIn:
        return copy.shown
    if type(copy) is str:
        return copy
    return json.dumps(copy, ensure_ascii=False, default=lambda stand_in: stand_in.shown)


class SecretKeeper:
    """Remembers the secrets that a call has met, to mask them wherever it repeats them."""

    redactor: Redactor
    with_content: bool
    secrets: tuple[str, ...] = ()
    _caller: "weakref.ref[SecretKeeper] | None" = None

    def nest_in(self, caller: "SecretKeeper") -> None:
        """Share secrets both ways. What a private tool passes on is still its content."""
        self.secrets, self._caller = caller.secrets, weakref.ref(caller)
        self.with_content &= caller.with_content

    def learn(self, secrets: tuple[str, ...]) -> None:
        """Mask these from now on, here and in the calls around this one."""
        keeper = self if secrets else None
        while keeper is not None:
            keeper.secrets = merged(keeper.secrets, secrets)
            keeper = keeper._caller() if keeper._caller else None

    def learn_from(self, value: object) -> None:
        """Learn the secrets that a value names, in its structure or in its text."""
        if not self.with_content and self._caller is None:
            return
        if type(value) is str:
            self.learn(self.redactor.named_in(value))
        else:
            snapshot = Snapshot(self.redactor, MAX_MEASURED_CHARS, _MAX_VALUES)
            snapshot.take(value)
            self.learn(snapshot.secrets())

    def text_of(self, value: object) -> str:
        """Return any value as the text of a message."""
        if type(value) is not str:
            self.learn_from(value)
        return message_text(value, self.redactor)
