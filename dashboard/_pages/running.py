"""Shows the calls in flight, in any process that writes to the store."""

from tooltrace._analysis.calls import running_calls

from .._html import draw
from .._page_context import PageContext

_CALLS_SHOWN = 200


def show(context: PageContext) -> None:
    with context.session() as session:
        running = running_calls(session, context.scope.replace(until=None))
    draw("running.page", running=running, limit=_CALLS_SHOWN, is_fleet=context.approximate)
