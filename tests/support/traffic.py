"""Seeded traffic of healthy tools, for tests to plant faults in."""

import random
from datetime import UTC, datetime, timedelta

from support.stores import make_record

WINDOW = timedelta(hours=10)
START = datetime.now(UTC).replace(microsecond=0) - WINDOW - timedelta(minutes=5)
_STYLES = ("lookup", "search", "paging", "polling", "write", "cached", "retried")


def at(share):
    """The time that lies this share of the way through the window."""
    return START + WINDOW * share


def calls(tool, count, *, seed=0, between=(0, 1), **fields):
    """Distinct calls at random times. A callable field is given a Random and the call's `share`."""
    chance = random.Random(f"{tool} {seed} {between}")
    records = []
    for share in sorted(chance.uniform(*between) for _ in range(count)):
        usual = {
            "tool": tool,
            "started_at": at(share),
            "duration_seconds": chance.lognormvariate(-2, 0.6),
            "arguments_hash": str(chance.random()),
            "output_hash": str(chance.random()),
            "output_chars": 200,
            "conversation_id": str(chance.random()),
        }
        given = {name: f(chance, share) if callable(f) else f for name, f in fields.items()}
        records.append(make_record(**usual | given))
    return records


def healthy(seed, service="shop"):
    """Conversations with paging, polling, heavy-tailed latency, rare errors and helpful retries.

    The seed also sets the number of tools, calls and hosts, and how load and releases change.
    """
    chance = random.Random(seed)
    tools = [_Tool(number, chance) for number in range(chance.choice((3, 7, 12, 40)))]
    weights = [1 / (number + 1) for number in range(len(tools))]
    chance.shuffle(weights)
    released, load = chance.random(), chance.choice((1, 2, 0.5))
    placing = random.Random(f"placing {seed}")
    places = {"host": "abcde"[: placing.choice((1, 2, 5))], "model": ["big"] * 3 + ["small"]}
    records = []
    for number in range(chance.choice((8, 40, 100, 250))):
        share = chance.random() ** load
        clock = at(share)
        placed = {name: placing.choice(values) for name, values in places.items()}
        for tool in chance.choices(tools, weights, k=chance.randint(1, 6)):
            retry_of = None
            for fields in tool.use():
                record = make_record(
                    service=service,
                    release="1.1" if share > released else "1.0",
                    conversation_id=f"{service}-{number}",
                    started_at=clock,
                    retry_of=retry_of,
                    **fields | placed,
                )
                records.append(record)
                retry_of = record.id if record.error_type else None
                clock += timedelta(seconds=1)
    return records


class _Tool:
    def __init__(self, number, chance):
        self.chance = chance
        self.style = _STYLES[number % len(_STYLES)]
        self.fields = {
            "tool": f"{self.style}_{number}",
            "category": ("orders", "travel", None)[number % 3],
            "risk": "write" if self.style == "write" else "read",
        }
        self.failure_rate = chance.choice((0, 0.005, 0.015, 0.03))
        self.speed, self.spread = chance.uniform(-5, 1), chance.uniform(0.2, 1.5)

    def use(self):
        """Yield the fields of each call that one use of the tool takes."""
        chance = self.chance
        topic = str(chance.random())
        if self.style == "paging":
            steps = [(f"{topic} {page}", f"{topic} {page}") for page in range(chance.randint(1, 9))]
        elif self.style == "polling":
            steps = [(topic, "pending")] * chance.randint(0, 8) + [(topic, f"done {topic}")]
        elif self.style == "cached" or (self.style == "lookup" and chance.random() < 0.1):
            steps = [(str(chance.randrange(200)),) * 2]
        else:
            steps = [(topic, topic)]
        for arguments, result in steps:
            while chance.random() < self.failure_rate:
                yield self._call(arguments) | self._failure()
            yield self._call(arguments) | self._success(result)

    def _call(self, arguments):
        seconds = self.chance.lognormvariate(self.speed, self.spread)
        if self.chance.random() < 0.02:
            seconds *= 10 * self.chance.paretovariate(1.2)
        return self.fields | {"arguments_hash": arguments, "duration_seconds": seconds}

    def _success(self, result):
        chance = self.chance
        fields = {"output_hash": result, "output_chars": 1 + int(chance.lognormvariate(6, 1.3))}
        if self.style == "search" and chance.random() < 0.25:
            fields |= {"output_hash": "empty", "output_chars": 0}
        if self.style == "write":
            fields |= {"output_hash": "empty", "output_chars": 0}
        if self.style == "cached":
            fields["cache_hit"] = chance.random() < 0.5
            fields |= {"duration_seconds": 0.0001} if fields["cache_hit"] else {}
        if self.style == "retried" and chance.random() < 0.2:
            fields["attempts"] = chance.randint(2, 3)
        return fields

    def _failure(self):
        invented = f"made_up_{self.chance.randrange(1000)}"
        return self.chance.choices(
            (
                {"outcome": "error", "error_type": "OSError", "error_message": "reset"},
                {"outcome": "timeout", "error_type": "TimeoutError"},
                {"outcome": "invalid_args", "error_type": "Invalid", "invalid_fields": ("id",)},
                {"outcome": "unknown_tool", "error_type": "Unknown", "tool": invented},
                {"outcome": "cancelled"},
                {"outcome": "denied"},
            ),
            (6, 2, 3, 1, 1, 1),
        )[0]
