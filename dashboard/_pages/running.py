"""Calls in flight, in any process that writes to the store."""

from tooltrace._analysis.calls import running_calls

from .._html import draw
from .._visit import Visit

_CALLS_SHOWN = 200


def show(visit: Visit) -> None:
    with visit.session() as session:
        running = running_calls(session, visit.scope.replace(until=None))
    draw("running.page", running=running, limit=_CALLS_SHOWN, is_fleet=visit.approximate)
