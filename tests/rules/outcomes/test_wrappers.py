"""A result has the same outcome whatever an agent, a proxy or a log has wrapped it in."""

import json

import pytest
from mcp.types import CallToolResult, TextContent

from tooltrace._rules.outcomes import SUCCESS, judge_flagged, judge_result

OUTPUT = 'collected "another" line of output\n' * 400


def block(text):
    return {"type": "text", "text": text, "annotations": None}


def fenced(text):
    return f'<untrusted_context source="shop">\n{text}\n</untrusted_context>'


WRAPPERS = {
    "block": block,
    "block as JSON": lambda text: json.dumps(block(text)),
    "block as Python": lambda text: repr(block(text)),
    "blocks as JSON": lambda text: json.dumps([block(text)], indent=2),
    "result as JSON": lambda text: json.dumps({"content": [block(text)], "isError": False}),
    "fence": fenced,
    "fenced block": lambda text: fenced(json.dumps(block(text))),
}
# Of a long result, these show only the start.
SHORT_WRAPPERS = {
    "sorted block": lambda text: json.dumps(block(text), sort_keys=True),
    "response": lambda text: {"error": "", "response": text},
    "response as JSON": lambda text: json.dumps({"error": None, "response": text}),
    "encoded twice": lambda text: json.dumps(json.dumps(block(text))),
    "printed blocks": lambda text: str([TextContent(type="text", text=text)]),
    "printed block": lambda text: str(TextContent(type="text", text=text)),
    "printed result": lambda text: repr(
        CallToolResult(content=[TextContent(type="text", text=text)])
    ),
}
SHORT = [
    "Error: the ledger is locked",
    "{'success': False, 'message': 'Parcel is lost'}",
    '{"error": "user_not_found"}',
    "no luck\nExit code: 2",
    "Tool call timed out.",
    "Error handling in Python: a guide",
    '{"ok": true}',
]
LONG = ["Error: no\n" + OUTPUT, OUTPUT + "Exit code: 2", OUTPUT, "Error: x\n" + OUTPUT + "[exit 0]"]


@pytest.mark.parametrize("name", WRAPPERS | SHORT_WRAPPERS)
def test_a_wrapper_changes_no_verdict(name):
    wrap = (WRAPPERS | SHORT_WRAPPERS)[name]
    for text in SHORT + LONG * (name in WRAPPERS):
        assert judge_result(wrap(text))[:3] == judge_result(text)[:3], text[-50:]


def test_beside_data_a_text_is_data():
    for row in (
        {"type": "text", "text": "Error: x", "author": "ann"},
        {"path": "a.log", "response": "Error: x"},
        {"lines": 0, "content": "Error: x"},
    ):
        assert judge_result(row) is judge_result(json.dumps(row)) is SUCCESS


@pytest.mark.parametrize(
    "join",
    [
        lambda texts: list(map(block, texts)),
        lambda texts: json.dumps(list(map(block, texts))),
        lambda texts: {"content": [{"type": "image", "data": ""}, *map(block, texts)]},
        lambda texts: "\n".join(map(fenced, texts)),
    ],
)
def test_a_code_in_a_later_block_decides(join):
    for texts, message in [
        (["ls: no luck\n", "\nFinished with return code: 2"], "Exit code 2: ls: no luck"),
        ([OUTPUT, "Exit code: 1", "fatal: no remote"], "Exit code 1: fatal: no remote"),
        (["Error: only printed", "Command completed with return code: 0"], None),
        (["First page", "Error: a page about errors"], None),
    ]:
        assert judge_result(join(texts)).message == message


def test_a_reported_mcp_failure_is_judged_by_its_reply_and_not_by_its_arguments():
    call = json.dumps({"name": "find", "args": {"text": "timed out"}})
    reply = [{"functionResponse": {"response": {"error": {"content": [block("No seats left")]}}}}]
    report = f"MCP tool 'find' reported tool error for function call: {call} with response: "
    for judge in (judge_result, judge_flagged):
        verdict = judge(report + json.dumps(reply))
        assert (verdict.outcome, verdict.message) == ("error", "No seats left")
    assert judge_flagged(fenced("No seats left")).message == "No seats left"
