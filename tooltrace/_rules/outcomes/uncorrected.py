"""The note of the verdict that `tooltrace.toml` overruled, by which a reader undoes a correction.

A record holds it as `uncorrected_verdict`: the fields of `UncorrectedVerdict` with a space between
them, and a dash for each that is empty. The stores take it apart in SQL.
"""

from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from tooltrace._model.record import Outcome
from tooltrace._rules.outcomes.verdict import MAX_ERROR_TYPE, Verdict

EMPTY = "-"
EXPECTED = "expected"
# Masking could take a run of digits for a personal number.
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class UncorrectedVerdict(NamedTuple):
    """The verdict that a call had before `tooltrace.toml` corrected it, and what corrected it."""

    outcome: str
    rule: str | None
    # `EXPECTED` if the verdict was an expected error, and otherwise None.
    expected: str | None
    # What overruled it: a phrase's fingerprint, or a key of the tool's table. The phrase may have
    # been in text that is not stored. It is None if the stored text is all there is to go by.
    cause: str | None
    # The fingerprint of the folder that held the file.
    folder: str | None
    # This comes last, since it may have spaces.
    error_type: str | None

    @classmethod
    def from_verdict(
        cls, verdict: Verdict, cause: str | None, folder: str | None = None
    ) -> "UncorrectedVerdict":
        """Return the note of a verdict whose `expected` is decided and whose type is masked."""
        rule = verdict.rule and "_".join(verdict.rule[:MAX_ERROR_TYPE].split())
        expected = EXPECTED if verdict.expected else None
        return cls(verdict.outcome.value, rule, expected, cause, folder, verdict.error_type)

    @classmethod
    def parse(cls, text: str | None) -> "UncorrectedVerdict | None":
        """Return the note, or None if the text is not one."""
        outcome, *rest = (text or "").split(" ", len(cls._fields) - 1)
        if outcome not in list(Outcome) or len(rest) < len(cls._fields) - 1:
            return None
        return cls(outcome, *(None if part == EMPTY else part for part in rest))

    def __str__(self) -> str:
        return " ".join(part or EMPTY for part in self)

    def verdict(self, message: str | None) -> Verdict:
        """Return the verdict that this note describes, with `message` as its message."""
        outcome, expected = Outcome(self.outcome), self.expected is not None
        return Verdict(outcome, self.rule, self.error_type, message, expected=expected)


def fingerprint(text: str | Path) -> str:
    """Return a few letters that stand for a phrase or a folder, the same in every process."""
    digest = blake2b(str(text).encode(errors="replace"), digest_size=5)
    return digest.hexdigest().translate(_AS_LETTERS)
