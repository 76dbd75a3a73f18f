"""The commonest cause among a tool's failures, and what usually cures it."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from tooltrace._analysis.detectors.survey import Sample, example_ids
from tooltrace._analysis.folding import fold
from tooltrace._analysis.wording import quoted
from tooltrace._model.record import PROCESS_DIED, Outcome

# How many of a tool's latest failures are read, and how few are too few.
SAMPLED_FAILURES = 100
ENOUGH_FAILURES = 20

# These types say only that the tool chose to report a failure.
_DELIBERATE = {None, "returned_error", "ToolException", "ToolError"}
_BY_OUTCOME: dict[str, str] = {
    Outcome.TIMEOUT: "Check the service behind it. If that is slow rather than down, raise the "
    "timeout or ask for less in one call.",
    Outcome.INVALID_ARGS: "The model cannot tell how to call it. Make the schema say what the "
    "tool accepts, and put an example call in the description.",
}
# The first pattern that matches the error's type and message decides.
_BY_TEXT = {
    rf"^{PROCESS_DIED}": "The process ended inside these calls. Run an example's arguments again "
    "and watch its memory; if deploys are the cause, let calls finish before stopping.",
    r"(?:http|status|code|error)\W{0,3}429\b|rate.?limit|too (?:many requests|quickly)|quota"
    r"|限流|过于频繁": "It is being rate-limited. Space the calls out, or cache their results.",
    r"(?:http|status|code|error)\W{0,3}40[13]\b|unauthori[sz]ed|forbidden|authenticat"
    r"|api.?key|permission ?(?:denied|error)|未授权|权限|认证": "It is being refused access. Check "
    "the credentials and permissions that it runs with.",
    r"(?:http|status|code|error)\W{0,3}50[0234]\b|connection|service unavailable|bad gateway"
    r"|unreachable|连接|服务不可用": "The service behind it is failing. Check that service, and "
    "retry with backoff inside the tool so that the model never sees a brief outage.",
    r"\bno (?:\w+ ){1,2}found\b|\bno (?:results|matches)\b|没有结果|无结果": "Finding nothing is "
    "not a failure. Return it as a normal result that says what was searched and what to try next.",
    r"validation error|unexpected keyword|参数(?:错误|无效)": _BY_OUTCOME[Outcome.INVALID_ARGS],
    r"\b(?:call|use|run|open|create)\b.{1,80}\bfirst\b|请先"
    r"|\bnot?\b.{0,40}\b(?:loaded|opened|initiali[sz]ed|logged in)\b": "It depends on an earlier "
    "step. Check that the step really works, and name it in the description.",
    r"not found|no such|(?:does not|doesn't) exist|不存在|未找到|找不到": "The model asks for "
    "things that do not exist. Say in the description where valid values come from, and list the "
    "nearest ones in the error.",
    r"^(?:Key|Index|Attribute|Type|Name|ZeroDivision|Assertion|UnboundLocal)Error": "This looks "
    "like a bug in the tool. Run an example's arguments again and fix the line that raises.",
}
_REFUSED = (
    "State the rule behind this error in the tool's description, so that the model meets it before "
    "calling, and have the error say what to send instead."
)
_RAISED = (
    "Run an example's arguments again to see where it fails. If the request is at fault, return an "
    "error that says what to send instead."
)
_fold = lru_cache(maxsize=1024)(fold)


class Cause(NamedTuple):
    outcome: str
    error_type: str | None
    message: str
    # The failures with this cause, the latest first, and how many failures were read in all.
    samples: list[Sample]
    sampled: int

    @property
    def examples(self) -> tuple[str, ...]:
        return example_ids(self.samples)

    def is_same_as(self, other: "Cause") -> bool:
        return bool(self.message) and self[:3] == other[:3]

    def sentence(self) -> str:
        messages = {sample.error_message for sample in self.samples}
        message = (self.samples[0].error_message or "") if len(messages) == 1 else self.message
        if len(message) > len(self.message) + 100:
            message = self.message
        named = self.error_type not in _DELIBERATE and str(self.error_type) not in message
        parts = [str(self.error_type) if named else "", quoted(message) if message else ""]
        label = " ".join(filter(None, parts)) or self.error_type or self.outcome
        stop = "" if label.endswith(('."', '。"')) else "."
        return f"Commonest error ({len(self.samples)} of the last {self.sampled}): {label}{stop}"

    def evidence(self) -> dict[str, object]:
        return {
            "error_type": self.error_type,
            "error_message": self.message,
            "error_share": len(self.samples) / self.sampled,
        }

    def advice(self, otherwise: str | None = None) -> str:
        """Return the cure for this error, or `otherwise` if it is not one of the familiar ones."""
        text = f"{self.error_type}: {self.samples[0].error_message}"
        matching = (cure for sign, cure in _BY_TEXT.items() if re.search(sign, text, re.IGNORECASE))
        if otherwise is None:
            otherwise = _REFUSED if self.message and self.error_type in _DELIBERATE else _RAISED
        return _BY_OUTCOME.get(self.outcome) or next(matching, otherwise)


def commonest_cause(failures: list[Sample]) -> Cause:
    groups = defaultdict(list)
    for failure in failures:
        groups[failure.outcome, failure.error_type, _fold(failure.error_message)].append(failure)
    key = max(groups, key=lambda key: len(groups[key]))
    return Cause(*key, groups[key], len(failures))
