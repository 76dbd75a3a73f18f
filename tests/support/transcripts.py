"""Lines of coding agents' transcripts, and lists of messages."""

import json

PROMPT = "Tell Zebulon my plans"


def at(second):
    return f"2026-03-01T12:{second // 60:02}:{second % 60:02}.000Z"


def claude(*calls, session="s1", **extra):
    """Each call is an id, a name and a result's block, or None if it has no result yet."""

    def line(second, role, content, **message):
        said = {"role": role, "content": content, **message}
        about = {"parentUuid": None, "sessionId": session, "version": "2.1.0", **extra}
        return about | {"type": role, "timestamp": at(second), "message": said}

    lines = [{"type": "a kind from the future"}, line(0, "user", PROMPT)]
    for number, (id, name, result) in enumerate(calls):
        use = {"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": {"n": number}}
        said = [{"type": "text", "text": PROMPT}, use]
        lines.append(line(10 * number, "assistant", said, model="opus", id=f"msg_{id}"))
        if result is not None:
            block = {"type": "tool_result", "tool_use_id": f"toolu_{id}", **result}
            lines.append(line(10 * number + 3, "user", [block]))
    return lines


def flagged(text):
    return {"content": text, "is_error": True}


DONE = {"content": "done"}


def codex(*items, session="s1"):
    meta = {"id": session, "cli_version": "0.9"}
    lines = [("session_meta", meta), ("turn_context", {"model": "gpt"})]
    lines += [("response_item", {"type": "message", "role": "user", "content": PROMPT})]
    lines += [item if isinstance(item, tuple) else ("response_item", item) for item in items]
    return [
        {"timestamp": at(2 * number), "type": kind, "payload": payload}
        for number, (kind, payload) in enumerate(lines)
    ]


def ask(id, name="shell", **more):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": "{}", **more}


def answer(id, output):
    return {"type": "function_call_output", "call_id": id, "output": output}


def gemini(id, status, response, name="run_shell_command", **more):
    result = [{"functionResponse": {"id": id, "name": name, "response": response}}]
    call = {"id": f"{name}__{id}", "name": name, "args": {}, "status": status, "result": result}
    message = {"id": id, "type": "gemini", "timestamp": at(1), "model": "flash", "content": PROMPT}
    return message | {"toolCalls": [call | more]}


GEMINI = {"sessionId": "s1", "projectHash": "abc"}


def chat(*results, id=None, prompt=PROMPT):
    messages = [{"role": "user", "content": prompt}]
    for number, result in enumerate(results):
        call_id = id or f"call_{number:024}"
        call = {"id": call_id, "function": {"name": "find", "arguments": '{"order": 7}'}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    return messages


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines), "utf-8")
    return path


def script(id, source=""):
    return {"type": "custom_tool_call", "call_id": id, "name": "exec", "input": source}


def script_ended(id, state="completed", said=""):
    texts = (f"Script {state}\nWall time 0.1 seconds\nOutput:\n", said)
    output = [{"type": "input_text", "text": text} for text in texts]
    return {"type": "custom_tool_call_output", "call_id": id, "output": output}


def completed(kind, id, status="completed", **item):
    item = {
        "type": kind,
        "id": id,
        "status": status,
        "duration": {"secs": 0, "nanos": 10**8},
    } | item
    return "event_msg", {"type": "item_completed", "item": item}


def ran(id, command, code=0, output="", **more):
    about = {
        "command": ["/bin/bash", "-lc", command],
        "aggregated_output": output,
        "exit_code": code,
    }
    return completed("CommandExecution", id, "failed" if code else "completed", **about, **more)


def served(id, said, status="completed"):
    result = {"content": [{"type": "text", "text": said}]}
    about = {"server": "my-shop", "tool": "get_order", "arguments": {"id": 7}, "result": result}
    return completed("McpToolCall", id, status, **about)
