"""A call that a person stopped says nothing about whether its tool hangs."""

import pytest

from support.traffic import calls
from tooltrace._rules.outcomes import judge_exception, judge_flagged, judge_result


def cancelled(count, rule, seed):
    return calls("t", count, seed=seed, outcome="cancelled", outcome_rule=rule)


@pytest.mark.parametrize(
    "verdict",
    [
        judge_result("[Request interrupted by user]"),
        judge_flagged("<tool_use_error>Interrupted by user</tool_use_error>"),
        judge_exception(KeyboardInterrupt()),
    ],
)
def test_stopped_calls_leave_a_tool_healthy(verdict, reader_of):
    reader = reader_of(calls("t", 70), cancelled(30, verdict.rule, 1))
    (row,) = reader.health()
    assert (row.status, row.cancelled_share, row.outcomes["cancelled"]) == ("healthy", 0, 30)
    assert reader.findings() == []


def test_a_hang_is_counted_and_shown_without_the_stopped_calls(reader_of):
    given_up = cancelled(20, "cancellation", 1) + cancelled(10, None, 2)
    (finding,) = reader_of(calls("t", 50), given_up, cancelled(20, "interrupted", 3)).findings()
    assert (finding.kind, finding.evidence["cancelled_calls"]) == ("stuck", 30)
    assert set(finding.examples) <= {call.id for call in given_up}
