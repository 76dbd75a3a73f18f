"""Finds the commonest error among a tool's failures, and the advice for it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tooltrace._analysis.advice import UNKNOWN_CAUSE, diagnose
from tooltrace._analysis.detectors.context import (
    CallSample,
    DetectorContext,
    WantedTools,
    example_ids,
)
from tooltrace._analysis.evidence import CommonestError
from tooltrace._analysis.health import ToolKey
from tooltrace._analysis.normalizing import TRACEBACK, normalize_message
from tooltrace._analysis.wording import quoted

# This many of a tool's latest failures are sampled. Older calls are read only if the recent ones
# hold fewer than the second number.
SAMPLED_FAILURES = 100
_ENOUGH_FAILURES = 20

# These types say only that the tool chose to report a failure.
_GENERIC_TYPES = {None, "returned_error", "ToolException", "ToolError"}


class Cause(NamedTuple):
    """The commonest error in a sample of failures. `message` is normalized."""

    outcome: str
    error_type: str | None
    message: str
    # The failures with this cause, the latest first, and how many failures were read in all.
    samples: list[CallSample]
    sampled: int

    @property
    def examples(self) -> tuple[str, ...]:
        return example_ids(self.samples)

    @property
    def example_message(self) -> str | None:
        """The commonest of its messages as they were recorded, and of those the latest."""
        return Counter(sample.error_message for sample in self.samples).most_common(1)[0][0]

    def label(self) -> str:
        """Return the error's type and a recorded message, to end a sentence with."""
        message = self.example_message or ""
        if message.lstrip().startswith(TRACEBACK):
            message = message.strip().splitlines()[-1]
        named = self.error_type not in _GENERIC_TYPES and str(self.error_type) not in message
        parts = [str(self.error_type) if named else "", quoted(message) if message else ""]
        label = " ".join(filter(None, parts)) or self.error_type or self.outcome
        return label if label.endswith(('."', '。"')) else f"{label}."

    def sentence(self) -> str:
        """Return the sentence that names this error and its share, for a finding's summary."""
        return f"Commonest error ({len(self.samples)} of the last {self.sampled}): {self.label()}"

    def evidence(self) -> CommonestError:
        return CommonestError(
            error_type=self.error_type,
            error_message=self.message,
            example_message=self.example_message,
            error_share=len(self.samples) / self.sampled,
        )

    def advice(self, otherwise: str = UNKNOWN_CAUSE) -> str:
        """Return the advice for this error, or `otherwise` if the error does not show its cause."""
        diagnosis = diagnose(self.outcome, self.error_type, self.example_message)
        return otherwise if diagnosis is None else diagnosis.value


def sample_failures(
    context: DetectorContext, wanted: WantedTools, condition: str
) -> Mapping[ToolKey, list[CallSample]]:
    """Return enough of each tool's latest calls that meet the condition to find a cause in."""
    return context.latest_samples(
        wanted, condition, count=SAMPLED_FAILURES, enough=_ENOUGH_FAILURES
    )


def commonest_cause(failures: list[CallSample]) -> Cause:
    """Return the commonest error among failures that are given latest first."""
    groups = defaultdict(list)
    for failure in failures:
        groups[
            failure.outcome, failure.error_type, normalize_message(failure.error_message)
        ].append(failure)
    key = max(groups, key=lambda key: len(groups[key]))
    return Cause(*key, groups[key], len(failures))
