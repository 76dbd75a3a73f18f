import json
import runpy
import sqlite3
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import module_from_spec, spec_from_file_location

import pytest

from support.agents import ScriptedModel, ask
from support.processes import ROOT
from tooltrace import testing


@contextmanager
def serving(respond):
    """Answer on loopback with the status and JSON that `respond(path, body)` gives, if any."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if reply := respond(self.path, body):
                self.send_response(reply[0])
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

        do_POST = do_GET

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.fixture
def shop(outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = spec_from_file_location("production_tools", ROOT / "examples" / "production_tools.py")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def converse(shop, *turns, approves=lambda request: True):
    agent = shop.build_agent(ScriptedModel(turns=list(turns)))
    assert shop.answer(agent, "Help", shop.Caller("alice", 5000), "t1", approves) == "done"


def test_the_production_tools_pass_every_check(shop):
    assert testing.check(shop.registry, strict=True) == []


def test_retries_and_the_cache_show_in_the_records(shop, outputs):
    replies = [(503, {}), (503, {}), (200, {"units": 4})]
    with serving(lambda *_: replies.pop(0)) as shop.STOCK_URL:
        converse(shop, ask("get_stock", sku="MUG-01"), ask("get_stock", sku="MUG-01"))
    fetched, cached = outputs.records()
    assert (fetched.outcome, fetched.attempts, fetched.cache_hit) == ("ok", 3, False)
    assert [event.error_type for event in fetched.events] == ["HTTPStatusError"] * 2
    assert (cached.outcome, cached.attempts, cached.cache_hit) == ("ok", 1, True)
    assert (fetched.cost, cached.cost) == (0.003, 0)


def test_a_timeout_shows_in_the_records(shop, outputs):
    shop.TIMEOUT_SECONDS, over = 0.05, threading.Event()
    with serving(lambda *_: over.wait(60) and None) as shop.STOCK_URL:
        converse(shop, ask("get_stock", sku="MUG-01"))
        over.set()
    assert (outputs.one().outcome, outputs.one().attempts) == ("timeout", 1)


def test_the_allow_list_and_the_cap_show_in_the_records(shop, outputs, tmp_path):
    shop.POLICIES.mkdir()
    (shop.POLICIES / "returns.md").write_text("Ten chars." * 500)
    (tmp_path / "private.md").write_text("Salaries")
    converse(
        shop,
        ask("read_policy", path="returns.md"),
        ask("read_policy", path="returns.md", offset=4000),
        ask("read_policy", path="../private.md"),
        ask("read_policy", path=str(tmp_path / "private.md")),
    )
    first, rest, *outside = outputs.records()
    assert first.output_chars == 4000 + len("\n[More follows: use offset=4000]")
    assert (first.attributes, first.authorization) == ({"truncated": True}, "allowed")
    assert (rest.output_chars, rest.attributes) == (1000, {"truncated": False})
    assert [(r.outcome, r.authorization) for r in outside] == [("denied", "refused")] * 2
    assert "Salaries" not in outputs.everything()


def test_approval_the_limit_and_the_idempotency_key_show_in_the_records(shop, outputs):
    def refund(cents, key):
        return ask("refund_order", order_id="A-1", cents=cents, idempotency_key=key)

    turns = [
        refund(100, "a"),
        refund(100, "a"),
        refund(200, "a"),
        refund(13, "b"),
        refund(9000, "c"),
    ]
    converse(shop, *turns, approves=lambda request: request["args"]["cents"] != 13)
    records = outputs.records()
    assert [(r.outcome, r.attributes.get("duplicate")) for r in records[:2]] == [
        ("ok", False),
        ("ok", True),
    ]
    assert records[2].error_type == "key_reused"
    assert [(r.outcome, r.outcome_rule) for r in records[3:]] == [
        ("denied", "human_rejected"),
        ("denied", "authorize"),
    ]
    assert {(r.risk, r.conversation_id) for r in records} == {("irreversible", "t1")}
    with closing(sqlite3.connect(shop.LEDGER)) as ledger:
        assert ledger.execute("SELECT user, cents FROM refunds").fetchall() == [("alice", 100)]


def test_the_openai_loop_runs_against_a_scripted_server(outputs, monkeypatch, capsys):
    script = [
        ("get_orders", '{"order_id": "A-1001"}'),
        ("get_order", '{"order_id": "A-1'),
        ("get_order", '{"order_id": "A-1003"}'),
        ("get_order", '{"order_id": "A-1001"}'),
        ("cancel_order", '{"order_id": "A-1002"}'),
    ]
    requests = []

    def model(path, body):
        requests.append(json.loads(body))
        message = {"role": "assistant", "content": "It has shipped."}
        if script:
            function = dict(zip(("name", "arguments"), script.pop(0), strict=True))
            call = {"id": f"call_{len(requests)}", "type": "function", "function": function}
            message = {"role": "assistant", "tool_calls": [call]}
        return 200, {"choices": [{"index": 0, "message": message}]}

    with serving(model) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        monkeypatch.setattr(sys, "argv", ["openai_loop.py", "scripted", "Where is A-1001?"])
        example = runpy.run_path(str(ROOT / "examples" / "openai_loop.py"), run_name="__main__")
    assert capsys.readouterr().out == "It has shipped.\n"
    assert "user_id" not in json.dumps(requests[0]["tools"])
    told = [json.loads(m["content"]) for m in requests[-1]["messages"] if m["role"] == "tool"]
    assert [answer["ok"] for answer in told] == [False, False, False, True, False]
    assert told[-1]["error"].endswith("must cancel orders by phone")
    records = outputs.records()
    assert [r.outcome for r in records] == ["unknown_tool", "invalid_args", "error", "ok", "denied"]
    assert [r.tool_call_id for r in records] == [f"call_{n}" for n in range(1, 6)]
    assert len({r.conversation_id for r in records} - {None}) == 1
    assert testing.check(example["registry"], strict=True) == []
