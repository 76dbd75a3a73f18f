"""Two days of a small fleet, with one of each thing that someone on call has to see."""

import json
import random
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from support.processes import running
from support.stores import make_record

LONG_NAME = "mcp__company_internal_knowledge_base__search_documents_in_region_{:02}"
MUTES = '[[mute]]\ntool = "legacy_export"\nreason = "Retired next month"\n'
HANGING = """
import tooltrace

@tooltrace.traced
def fetch_page(url):
    return "a page"

@tooltrace.traced
def crawl(site):
    fetch_page(site)
    tooltrace.current_call().progress("page 1 of 40")
    print(flush=True)
    input()

with tooltrace.conversation("night crawl"):
    crawl("intranet.example")
"""


def calls():
    """The calls end now, and not at import: five minutes later the shop would count as silent."""
    chance, now = random.Random(7), datetime.now(UTC)

    def series(tool, fields, hours=(47.9, 0), every_minutes=5):
        for step in range(int((hours[0] - hours[1]) * 60 / every_minutes)):
            ago = hours[0] - step * every_minutes / 60
            own = {
                "tool": tool,
                "started_at": now - timedelta(hours=ago),
                "duration_seconds": chance.uniform(0.1, 0.3),
                "arguments": json.dumps({"order": chance.randrange(10**6), "note": "x" * 60}),
                "output_preview": "done",
                "output_chars": 400,
                "output_tokens": 100,
                "conversation_id": f"ticket-{int(ago)}",
                "attributes": {"plan": chance.choice(["free", "team"])},
                "host": "web-1",
            }
            yield make_record(**own | fields(ago))

    def failed(condition, message="503 Service Unavailable from payments.internal"):
        error = {"outcome": "error", "error_type": "HTTPError", "error_message": message}
        return error if condition else {}

    def canary(ago):
        is_new = ago < 6 and chance.random() < 0.3
        release = {"release": "2.0" if is_new else "1.9", "risk": "irreversible"}
        return release | failed(is_new and chance.random() < 0.7)

    yield from series("charge", canary, every_minutes=1)
    yield from series("lookup", lambda ago: failed(12 < ago < 15), every_minutes=2)
    yield from series("legacy_export", lambda ago: failed(chance.random() < 0.5, "disk is full"))
    yield from series("notify", lambda ago: {"release": "1.9"}, hours=(47.9, 10))
    yield from series("forgotten", lambda ago: {}, hours=(47.9, 30))
    yield from series("search", lambda ago: {"release": "2.0" if 3 < ago < 36 else "1.9"})
    yield from series("search", lambda ago: {"service": "support", "conversation_id": "case-1"})
    yield from series("guess", lambda ago: {"duration_inferred": True, "output_tokens": 2_000})
    yield from series("tiny", lambda ago: {"duration_seconds": 60e-6 if ago < 24 else 20e-6})
    for number in range(20):
        yield make_record(service="docs", tool=LONG_NAME.format(number))


@contextmanager
def hung_call(store):
    """Yield the process of a call that hangs, with a child that has finished."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = {"TOOLTRACE_STORE": str(store), "TOOLTRACE_SERVICE": "crawler"}
    with running(sys.executable, "-c", HANGING, env=env, **pipes) as agent:
        agent.stdout.readline()
        yield agent
