"""Tells separate runs from repeats of one run, in message lists whose calls have no random ids.

A log of requests repeats the whole history in each request, and a set of trials repeats the prompt
and the ids in each trial. So a list continues a shorter one that it starts with, unless another has
continued that already, and any other list is a new run. Ten equal lists are ten runs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from tooltrace._model.record import CallRecord
from tooltrace._rules.transcribed import TranscriptRecord, record_id


class NumberedList(msgspec.Struct, gc=False):
    """One list's calls. The id of a numbered call is so far a hash of what went before it."""

    # After each reply of the model or a tool, a hash of the list so far.
    steps: list[str] = []
    # For a request, the same without any result but the latest: a loop may shorten old results.
    request_steps: list[str] = []
    records: list[CallRecord] = []
    # For each numbered call's id, a hash of that id and the call's result.
    results: dict[str, str] = {}


@dataclass
class _ListRun:
    """One run of an agent, which a longer list may continue."""

    # The ids that its calls were given.
    ids: dict[str, str]
    is_continued: bool = False


def calls_of_runs(shortest_first: Iterable[NumberedList]) -> Iterator[TranscriptRecord]:
    """Yield each run's calls once, with ids that do not depend on the order of the files."""
    by_last_step: dict[str, list[_ListRun]] = defaultdict(list)
    equal_calls: Counter[str] = Counter()
    for found in shortest_first:
        ids = _continue_run(by_last_step, found.request_steps[:-1] + found.steps[:-1])
        run = _ListRun(ids)
        for step in found.steps[-1:] + found.request_steps[-1:]:
            by_last_step[step].append(run)
        new = [record for record in found.records if record.id not in ids]
        for record in new:
            ids[record.id] = record.id
            if result := found.results.get(record.id):
                ids[record.id] = record_id(result, equal_calls[result])
                equal_calls[result] += 1
        for record in new:
            links = {"conversation_id": record.conversation_id, "retry_of": record.retry_of}
            links = {name: old and ids.get(old, old) for name, old in links.items()}
            former_id = record.id if record.id in found.results else None
            yield TranscriptRecord(replace(record, id=ids[record.id], **links), former_id)


def _continue_run(by_last_step: dict[str, list[_ListRun]], steps: list[str]) -> dict[str, str]:
    """Continue a run that ended at one of the steps, the later the better, and return its ids."""
    for step in reversed(steps):
        while by_last_step.get(step):
            if not (run := by_last_step[step].pop()).is_continued:
                run.is_continued = True
                return run.ids
    return {}
