"""What recording adds to a model request, beside the bare SDK against a mock on loopback.

    python benchmarks/sdk.py

Each request answers one tool call and gets another. Bare and recorded take turns, each in a process
of its own. The figures are medians of CPU time.

The SDK first converts the messages, which tooltrace has no part in. For a long history that varies
by more than all that recording adds. So what is added is the difference within each pair of
requests in the client's `request` method alone, which holds every hook.

The last line is what a turn with 100 unchanged tools adds. A request with so many is too slow and
uneven to show that, so it times the recording alone: for the SDKs, and for LangChain's callbacks.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

ROUNDS, TURNS = 12, 20
# Messages of history, and requests to time.
CASES = ((10, 600), (1_000, 60))
SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "A tool.", "parameters": SCHEMA}}
    for name in ("find", "cancel", "refund", "ship", "track")
]


def turn(call_id):
    function = {"name": "find", "arguments": '{"order": 7}'}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "shipped on Monday"},
    ]


def many_tools():
    """Return 100 definitions of a usual size, as new objects, like those that an SDK sends."""
    about = {"type": "string", "description": "What to look for, in the customer's own words."}
    schema = {"type": "object", "properties": dict.fromkeys(("query", "region", "status"), about)}
    text = "Looks up the orders of a customer, and says where each of them is now. " * 3
    functions = [
        {"name": f"tool_{n}", "description": text, "parameters": schema} for n in range(100)
    ]
    return json.loads(json.dumps([{"type": "function", "function": f} for f in functions]))


def time_turns():
    from uuid import uuid4

    from langchain_core.outputs import LLMResult

    from tooltrace._rules.messages import openai_chat
    from tooltrace.integrations._model_sdks.exchange import begin_exchange
    from tooltrace.integrations.langchain import ToolTraceHandler

    handler, messages = ToolTraceHandler(), [{"role": "user", "content": "hello"}]
    nothing = LLMResult(generations=[])

    def through_an_sdk(tools):
        begin_exchange(openai_chat, {"messages": messages, "tools": tools}, "mock")

    def through_langchain(tools):
        run = uuid4()
        handler.on_chat_model_start({}, [[]], run_id=run, invocation_params={"tools": tools})
        handler.on_llm_end(nothing, run_id=run)

    def journal_bytes():
        return sum(path.stat().st_size for path in Path(store).glob("journal/*"))

    store, figures = os.environ["TOOLTRACE_STORE"], []
    for name, record in (("SDK", through_an_sdk), ("LangChain", through_langchain)):
        record(many_tools())
        record(many_tools())
        size, best = journal_bytes(), float("inf")
        for _ in range(ROUNDS):
            lists = [many_tools() for _ in range(TURNS)]
            began = time.process_time()
            for tools in lists:
                record(tools)
            best = min(best, (time.process_time() - began) / TURNS)
        written = (journal_bytes() - size) / (ROUNDS * TURNS)
        assert written, "no turn was recorded"
        figures.append(f"{name} {best * 1e3:.3f} ms and {written:.0f} bytes")
    print(f"A turn with 100 tools: {', '.join(figures)}")


def contend(url, is_recorded):
    import openai

    if is_recorded:
        import tooltrace.auto

    class Client(openai.OpenAI):
        def request(self, *args, **kwargs):
            began = time.process_time()
            response = super().request(*args, **kwargs)
            self.hooked_seconds = time.process_time() - began
            return response

    client = Client(base_url=url, api_key="none")
    create = client.chat.completions.create
    call_id, answered = "call_none", 0
    for line in sys.stdin:
        old = [message for n in range(int(line) // 2 - 1) for message in turn(f"call_old_{n:08}")]
        began = time.process_time()
        reply = create(model="mock", tools=TOOLS, messages=[*old, *turn(call_id)])
        print(time.process_time() - began, client.hooked_seconds, flush=True)
        call_id, answered = reply.choices[0].message.tool_calls[0].id, answered + 1
    assert not is_recorded or len(tooltrace.read().calls()) == answered


def time_request(worker, messages):
    """Have a worker send one request, and return its seconds: in all, and in the hooked part."""
    print(messages, file=worker.stdin, flush=True)
    return [float(seconds) for seconds in worker.stdout.readline().split()]


def main():
    from support.model_api import ModelAPI

    with ModelAPI() as api, tempfile.TemporaryDirectory() as store:
        api.next_turn = lambda _: api.requests.clear() or [("find", {"order": 7})]
        env = {key: os.environ[key] for key in os.environ if not key.startswith("OTEL_")}
        env |= {"TOOLTRACE_STORE": store, "TOOLTRACE_CONFIG": "off", "TOOLTRACE_OTLP_ENDPOINT": ""}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
        workers = [
            subprocess.Popen([sys.executable, __file__, api.url, name], **pipes)
            for name in ("bare", "recorded")
        ]
        for messages, requests in CASES:
            pairs = [[time_request(each, messages) for each in workers] for _ in range(requests)]
            whole = statistics.median(bare[0] for bare, _ in pairs)
            added = statistics.median(recorded[1] - bare[1] for bare, recorded in pairs)
            print(
                f"{messages:5,} messages: bare {whole * 1e3:.2f} ms, "
                f"recording adds {added * 1e3:.2f} ms, {added / whole:+.1%}"
            )
        for worker in workers:
            worker.communicate()
        subprocess.run([sys.executable, __file__, "turns"], env=env, check=True)
    return max(worker.returncode for worker in workers)


if __name__ == "__main__":
    if sys.argv[1:] == ["turns"]:
        sys.exit(time_turns())
    sys.exit(contend(sys.argv[1], sys.argv[2] == "recorded") if sys.argv[1:] else main())
