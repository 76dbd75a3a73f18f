"""Play recorded model turns and tool results through a real LangChain agent.

    python examples/play_recording.py RECORDING.jsonl
    tooltrace board

A recording has one JSON object a line, in order, with `conversation`, `step` (the model's turn),
`call_id`, `tool`, `args`, `output` and, optionally, `failed` (the source's own error flag). It
holds no timings, so latencies on the board are those of the playback.
"""

import argparse
import json
import sys
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, ToolException

import tooltrace
import tooltrace.auto

FIELDS = {"conversation", "step", "call_id", "tool", "args", "output"}


class RecordedModel(BaseChatModel):
    """Asks for the recorded calls, turn by turn."""

    turns: list = []  # noqa: RUF012 - a pydantic field, copied for each instance
    awaited: list = []  # noqa: RUF012

    @property
    def _llm_type(self):
        return "recorded"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.awaited = self.turns.pop(0) if self.turns else []
        # A graph needs the ids of one thread to differ, and some models reuse theirs.
        calls = [
            {"name": row["tool"], "args": row["args"], "id": f"{row['call_id']}-{row['step']}-{at}"}
            for at, row in enumerate(self.awaited)
        ]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


class RecordedTool(StructuredTool):
    """Gives the recorded result of the model's call."""

    model: RecordedModel

    def _run(self, /, **arguments):
        row = next(
            r for r in self.model.awaited if (r["tool"], r["args"]) == (self.name, arguments)
        )
        if row.get("failed"):
            raise ToolException(row["output"])
        return row["output"]


def read_rows(path):
    rows = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line)
            except ValueError as error:
                raise ValueError(f"line {number} is not JSON: {error}") from None
            if missing := FIELDS - (row.keys() if isinstance(row, dict) else set()):
                raise ValueError(f"line {number} has no {', '.join(sorted(missing))}")
            rows.append(row)
    return rows


def play(rows):
    model = RecordedModel()
    tools = [
        RecordedTool(
            name=name,
            description=f"The recorded tool {name}.",
            args_schema={"type": "object", "properties": {}},
            handle_tool_error=True,
            model=model,
        )
        for name in sorted({row["tool"] for row in rows})
    ]
    agent = create_agent(model, tools)
    for conversation, calls in groupby(rows, itemgetter("conversation")):
        model.turns = [list(turn) for _, turn in groupby(calls, itemgetter("step"))]
        agent.invoke(
            {"messages": [("user", "Play the recording.")]},
            {"configurable": {"thread_id": conversation}, "recursion_limit": 10_000},
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recording", type=Path)
    recording = parser.parse_args().recording
    try:
        rows = read_rows(recording)
    except (OSError, ValueError) as error:
        print(f"{recording}: {error}", file=sys.stderr)
        sys.exit(2)
    tooltrace.configure(service=recording.stem)
    play(rows)
    print(f"Played {len(rows):,} calls. See them with `tooltrace report` or `tooltrace board`.")
