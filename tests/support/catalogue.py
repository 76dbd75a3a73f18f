"""Tool definitions, made-up conversations, and what a store holds of them."""

import itertools
import json
from datetime import UTC, datetime, timedelta

from support.stores import make_record
from tooltrace import Outcome, read
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.records import CallContext
from tooltrace._store import open_store


def definition(name, description=None, **properties):
    """Return a tool as OpenAI's chat API takes it."""
    properties = properties or {"query": {"type": "string", "description": "What to look for."}}
    function = {
        "name": name,
        "description": description or f"Use {name} for whatever needs it.",
        "parameters": {"type": "object", "properties": properties},
    }
    return {"type": "function", "function": function}


def rows(store, sql):
    with open_store(store).session() as session:
        return session.query(sql)


def offered(store):
    """Return in how many turns each tool was offered."""
    sql = """SELECT tool, count(*) FROM turns JOIN toolsets ON toolsets.id = toolset
        JOIN definitions ON definitions.id = definition GROUP BY tool"""
    return dict(rows(store, sql))


def turns(store):
    """Return the conversation, agent and model of each turn, in their order."""
    return rows(store, "SELECT conversation_id, agent, model FROM turns ORDER BY started_at")


def paid_for(store):
    """Return, for each turn in order, the tools whose definitions the model got."""
    sql = """SELECT list(tool ORDER BY tool) FILTER (NOT is_deferred) FROM turns
        JOIN toolsets ON toolsets.id = toolset JOIN definitions ON definitions.id = definition
        GROUP BY turns.id, started_at ORDER BY started_at"""
    return [tools for (tools,) in rows(store, sql)]


def bytes_in(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())


class Agent:
    """Makes up a model's turns and calls, a second apart, and stores them in one go."""

    def __init__(self, store, tools=(), service="shop"):
        self.store, self.tools, self.context = store, tools, {"service": service}
        self.at = datetime.now(UTC) - timedelta(hours=20)
        self.calls, self.offers = [], []
        self.sanitizer, self._numbers = Sanitizer(store), itertools.count()

    def converse(self, *turns, **context):
        """Each turn is a call, or a list of calls that were asked for together."""
        number = next(self._numbers)
        context = {**self.context, "conversation_id": f"c{number}", **context}
        for place, turn in enumerate([*turns, []]):
            self.at += timedelta(seconds=1)
            turn_id, definitions = (number, place, context), read_definitions(self.tools)
            offer = self.sanitizer.make_offer(
                turn_id, self.at, CallContext(**context), *definitions
            )
            self.offers += [offer] if offer else []
            for fields in turn if isinstance(turn, list) else [turn]:
                self.at += timedelta(seconds=1)
                self.calls.append(make_record(started_at=self.at, **context | fields))

    def save(self, store=None):
        with open_store(store or self.store).session() as session:
            session.add(self.calls)
            session.add_catalogue(entry for offer in self.offers for entry in offer.entries())
        return read(store or self.store)


def call(tool, result="Order 7 has shipped.", **arguments):
    """Return a call's fields. A result that is a dict holds fields, such as those of a failure."""
    fields = {"tool": tool, "arguments": json.dumps(arguments), "duration_seconds": 0.1}
    if isinstance(result, dict):
        return fields | result
    chars = 0 if result in ("", "[]") else len(result)
    return fields | {"output_preview": result, "output_chars": chars, "output_tokens": chars // 4}


NOT_FOUND = {"outcome": Outcome.ERROR, "expected": True, "error_message": "No such order"}
BROKEN = {"outcome": Outcome.ERROR, "expected": False, "error_message": "Connection reset"}
INVALID = {"outcome": Outcome.INVALID_ARGS, "error_message": "id must be a number"}
