"""What is over is told in the past tense."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

import tooltrace
from support.stores import fill_store, make_record
from tooltrace._analysis.advice import Diagnosis
from tooltrace._analysis.tense import in_past_tense

END = datetime.now(UTC) - timedelta(hours=1)
PASSING = ("RATE_LIMIT", "QUOTA", "CAPACITY", "CREDENTIALS", "PERMISSION", "CERTIFICATE", "DOWN")


@pytest.mark.parametrize("name", [*PASSING, "NOT_INSTALLED"])
def test_no_passing_cause_is_said_to_hold_now(name):
    claim, _, cure = in_past_tense(Diagnosis[name].value).partition(". ")
    assert not re.search(r"\b(is|are|has|cannot)\b", claim)
    assert Diagnosis[name].value.endswith(cure)


def test_only_a_period_that_has_ended_changes_the_tense_and_never_that_of_recorded_text(store):
    message = json.dumps({"error": "Bad gateway: the app behind it is down"})
    failed = {"outcome": "error", "error_message": message}
    fill_store(store, [make_record(started_at=END - timedelta(0, n), **failed) for n in range(40)])
    reader = tooltrace.read(store)
    for until, verb in [(None, "is"), (END + timedelta(days=1), "is"), (END, "was")]:
        [finding] = reader.findings(until=until)
        assert f"success {verb} 0%" in finding.summary
        assert f"behind it {verb} down" in finding.advice
        assert message in finding.summary
