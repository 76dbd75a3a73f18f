"""Calls in flight, in any process that writes to the store."""

from .._html import draw
from .._visit import Visit

_CALLS_SHOWN = 200


def show(visit: Visit) -> None:
    with visit.session() as session:
        running = session.running()
    service = visit.scope.service
    mine = [call for call in running if service in (None, call.started.service)]
    draw("running.page", running=mine, limit=_CALLS_SHOWN, is_fleet=visit.approximate)
