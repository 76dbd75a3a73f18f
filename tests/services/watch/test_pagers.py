"""Real Apprise plugins against a mock that keeps incidents by key. Each check starts anew."""

import inspect
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from apprise.plugins import N_MGR

from support.stores import fill_store, make_record
from tooltrace._analysis.scope import Scope
from tooltrace._errors import InputError
from tooltrace._services.watch.destinations import parse_destinations
from tooltrace._services.watch.watcher import Watcher
from tooltrace._store import open_store

START = datetime.now(UTC) - timedelta(hours=3)
UUID = "ab12cd34-ab12-4c5d-8e9f-0123456789ab"
# The field with the key, and the field and value that resolve. Opsgenie and Jira close by path.
PAGERS = {
    "firehydrant://s3cret": ("idempotency_key", "status", "CLOSED"),
    f"goalerts://goalert.example/{UUID}": ("dedup", "action", "close"),
    "ilert://il1apis3cret": ("alertKey", "eventType", "RESOLVE"),
    "incidentio://SOURCE1/s3cret": ("deduplication_key", "status", "resolved"),
    "jira://s3cret": ("alias", None, None),
    "opsgenie://s3cret/@ann/@bob?region=eu&alias=mine": ("alias", None, None),
    "opsimates://s3cret@opsimate.example": ("id", "status", "resolved"),
    "pagerduty://s3cret@s3cret?dedup=mine": ("dedup_key", "event_action", "resolve"),
    "pagertree://int_s3cret12?:id=mine": ("id", "event_type", "resolve"),
    "signl4://s3cret?status=new": ("X-S4-ExternalID", "X-S4-Status", "resolved"),
    "splunk://route@s3cret": ("entity_id", "message_type", "RECOVERY"),
    "squadcast://s3cret": ("event_id", "status", "resolve"),
}
PAGERDUTY = "pagerduty://s3cret@s3cret?dedup=mine"
UNRESOLVABLE = [
    "betterstack://s3cret/ann@example.com",
    f"spike://{'a' * 32}",
    f"https://api.spike.sh/v1/alerts/{'a' * 32}",
    f"xmatters://{UUID}@acme/{UUID}",
]


class Pager:
    def __init__(self, vendor, url):
        self.key, self.field, self.value = PAGERS[url]
        # What each open incident was triggered with, by its key.
        self.open, self.triggers, self.refused = {}, 0, set()
        vendor.answer = self.answer

    def answer(self, request):
        body = json.loads(request.body)
        by_path = re.search(r"/v2/alerts/(\w+)/close\?identifierType=alias$", request.url)
        resolves = by_path or (self.field and body.get(self.field) == self.value)
        if ("resolve" if resolves else "trigger") in self.refused:
            return 429, b"{}"
        key = by_path[1] if by_path else body[self.key]
        if resolves:
            self.open.pop(key, None)
        else:
            self.open[key] = str(body)
            self.triggers += 1
        return 200, b'{"requestId": "1"}'

    @property
    def tools(self):
        return sorted(re.search(r"failing in (\w+)", text)[1] for text in self.open.values())


@pytest.fixture
def check(store):
    """Both tools fail from the start, `pay` for 3 minutes and `refund` for 6."""
    records = [
        make_record(
            tool=tool,
            started_at=START + timedelta(seconds=second),
            outcome="error" if second < 60 * minutes else "ok",
        )
        for tool, minutes in (("pay", 3), ("refund", 6))
        for second in range(0, 600, 6)
    ]
    opened = fill_store(store, records)

    def check_at(minute, url=PAGERDUTY):
        log = []
        watcher = Watcher(
            open_store(store), parse_destinations([url]), filters=Scope(), log=log.append
        )
        assert watcher.run_once(START + timedelta(minutes=minute)).unreadable is None
        return "\n".join(log)

    with opened.session():
        yield check_at


@pytest.mark.parametrize("url", PAGERS)
def test_each_problem_is_one_incident_that_is_resolved_when_it_ends(url, vendor, check):
    pager = Pager(vendor, url)
    check(3, url)
    assert pager.tools == ["pay", "refund"]
    assert re.findall(r"Resolved: \w+ in (\w+)", check(5, url)) == ["pay"]
    assert (pager.tools, pager.triggers) == (["refund"], 2)


@pytest.mark.parametrize("url", PAGERS)
def test_a_test_leaves_nothing_open_or_says_that_it_did(url, vendor, send_test):
    pager = Pager(vendor, url)
    assert (send_test(url).exit_code, pager.triggers, pager.open) == (0, 1, {})
    pager.refused = {"resolve"}
    done = send_test(url)
    assert (done.exit_code, "Resolved" in done.output) == (1, False)
    assert "Could not resolve the test incident" in done.output


def test_what_a_pager_refused_is_tried_again_and_not_logged_as_done(vendor, check):
    pager = Pager(vendor, PAGERDUTY)
    pager.refused = {"trigger"}
    assert "Told" not in check(3)
    pager.refused = {"resolve"}
    assert "Resolved" not in check(5)
    assert pager.tools == ["pay", "refund"]
    pager.refused = set()
    assert "Resolved" in check(5.5)
    assert (pager.tools, pager.triggers) == (["refund"], 2)


def test_muting_a_problem_closes_its_incident_without_calling_it_resolved(
    vendor, check, config_file
):
    pager = Pager(vendor, PAGERDUTY)
    check(2)
    config_file('[[mute]]\ntool = "pay"\nreason = "Known"')
    pager.refused = {"resolve"}
    check(2.2)
    pager.refused = set()
    assert "Closed: a problem" in check(2.4)
    assert (pager.tools, check(2.6)) == (["refund"], "")


def test_an_incident_that_problems_share_is_resolved_with_the_last(vendor, check, store):
    """The notes of a release give the problems of one message one incident."""
    pager = Pager(vendor, PAGERDUTY)
    check(3)
    [notes] = (store / "watch").glob("*.json")
    notes.write_text(re.sub(r'"incident":"\w+"', '"incident":"shared"', notes.read_text()))
    pager.open = {"shared": "both"}
    assert (check(5), list(pager.open)) == ("", ["shared"])
    assert "Resolved: 2 problems" in check(9)
    assert pager.open == {}


@pytest.mark.parametrize("url", UNRESOLVABLE)
def test_a_pager_that_cannot_be_resolved_is_refused(url):
    with pytest.raises(InputError, match=r"destination 1 .* cannot resolve"):
        parse_destinations([url])


def test_an_action_that_would_not_open_an_incident_is_refused():
    with pytest.raises(InputError, match="remove action="):
        parse_destinations(["splunk://route@s3cret?action=info"])


def test_better_stack_is_taken_for_logs():
    assert not parse_destinations(["betterstack://s3cret@logs.example"])[0].is_pager


def test_every_incident_service_in_apprise_is_covered_here():
    covered = {N_MGR[url.split(":")[0]] for url in (*PAGERS, *UNRESOLVABLE) if url[:4] != "http"}
    pagers = {
        plugin
        for plugin in N_MGR.plugins()
        if re.search(
            r"(?i)\bincidents?\b|\bon-call\b", inspect.getsource(inspect.getmodule(plugin))
        )
    }
    assert pagers - covered == set()
