"""Puts a finding's sentences in the past tense, for a problem or a period that is over."""

import msgspec

from tooltrace._analysis.finding import Finding
from tooltrace._rules.masking.lazy_pattern import lazy

# Each claim about a passing state. What holds until someone changes it, such as a tool's
# description, stays in the present.
PAST_OF = {
    "It is being ": "It was being ",
    "behind it is ": "behind it was ",
    "behind it has used up": "behind it had used up",
    "that it needs is missing": "that it needed was missing",
    "that it starts is missing": "that it starts was missing",
    "Its credentials are": "Its credentials were",
    "It cannot make a secure": "It could not make a secure",
    "uccess is ": "uccess was ",
    " P95 is ": " P95 was ",
    "The same error is failing": "The same error was failing",
    "It has made no call": "It had made no call",
    "It has slowed down": "It slowed down",
    " have grown over ": " grew over ",
    "of this name is not affected": "of this name was not affected",
    "so it may be ": "so it may have been ",
}
# The first alternative skips recorded text, which is in quotes and may hold quotes of its own.
_present_tense = lazy("|".join(['".*"', *PAST_OF]), 0)


def in_past_tense(text: str) -> str:
    """Return the text with each phrase of `PAST_OF` replaced, except inside quotes."""
    return _present_tense().sub(lambda found: PAST_OF.get(found[0], found[0]), text)


def finding_in_past_tense(finding: Finding) -> Finding:
    return msgspec.structs.replace(
        finding, summary=in_past_tense(finding.summary), advice=in_past_tense(finding.advice)
    )
