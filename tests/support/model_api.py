"""A server on loopback that speaks four model APIs, whole or as a stream, from a script."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

MODEL = "scripted-1"
_numbers = itertools.count()


def own_id():
    return f"call_{next(_numbers):020}"


class ModelAPI(ThreadingHTTPServer):
    """Each request gets the next of `turns`, and then the text "done".

    A turn is a list of calls, each a name and arguments, and of ready-made items of the API. It may
    also be an HTTP status, a dict that is the whole body, or a tuple of a stream's events.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.play()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def play(self, *turns, new_id=own_id):
        self.turns, self.new_id, self.requests = list(turns), new_id, []
        # If it is set to an event, a stream stops after its first piece until that is set.
        self.gate = None

    def next_turn(self, request):
        return self.turns.pop(0) if self.turns else []


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        self._send(200, self.server.next_turn(None))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        turn, path = self.server.next_turn(request), urlsplit(self.path).path
        if isinstance(turn, int):
            return self._send(turn, {"error": {"message": "busy", "code": turn}})
        if isinstance(turn, dict):
            return self._send(200, turn)
        speak = next(speak for ending, speak in _APIS.items() if path.endswith(ending))
        if isinstance(turn, tuple):
            body, events = None, turn
        else:
            calls = [c if isinstance(c, dict) else (self.server.new_id(), *c) for c in turn]
            body, events = speak(calls)
        if not (request.get("stream") or "streamGenerate" in path):
            return self._send(200, body)
        self._begin(200, "text/event-stream")
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            if self.server.gate is not None:
                self.server.gate.wait(30)
        if speak is _chat:
            self.wfile.write(b"data: [DONE]\n\n")
        return None

    def _send(self, status, body):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _begin(self, status, kind):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()


def _text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _pieces(arguments):
    text = _text(arguments)
    return [text[at : at + 5] for at in range(0, len(text), 5)]


def _chat(calls):
    head = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    message = {"role": "assistant", "content": None if calls else "done"}
    deltas = [message.copy()]
    for index, (id, name, arguments) in enumerate(calls):
        call = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        more = [{"function": {"arguments": piece}} for piece in _pieces(arguments)]
        deltas += [{"tool_calls": [piece | {"index": index}]} for piece in (call, *more)]
        whole = call | {"function": {"name": name, "arguments": _text(arguments)}}
        message.setdefault("tool_calls", []).append(whole)
    choices = [{"index": 0, "delta": delta} for delta in deltas] + [ending | {"delta": {}}]
    events = [head | {"object": "chat.completion.chunk", "choices": [one]} for one in choices]
    body = {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
    return head | body, events


def _responses(calls):
    said = [{"type": "output_text", "text": "done", "annotations": []}]
    output = [
        call
        if isinstance(call, dict)
        else {"type": "function_call", "id": f"fc_{next(_numbers)}", "status": "completed"}
        | {"call_id": call[0], "name": call[1], "arguments": _text(call[2])}
        for call in calls
    ] or [
        {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": said}
    ]
    body = {"id": f"resp_{next(_numbers)}", "object": "response", "created_at": 1, "model": MODEL}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    events = [
        {"type": "response.created", "response": body | {"status": "in_progress", "output": []}}
    ]
    for index, item in enumerate(output):
        begun = item | {"arguments": ""} if "arguments" in item else item
        events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    body |= {"status": "completed", "output": output}
    events.append({"type": "response.completed", "response": body})
    return body, [event | {"sequence_number": at} for at, event in enumerate(events)]


def _messages(calls):
    content = [
        c if isinstance(c, dict) else {"type": "tool_use", "id": c[0], "name": c[1], "input": c[2]}
        for c in calls
    ] or [{"type": "text", "text": "done"}]
    usage = {"input_tokens": 1, "output_tokens": 1}
    body = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    is_asking = any(block["type"] == "tool_use" for block in content)
    ending = {"stop_reason": "tool_use" if is_asking else "end_turn"}
    events = [{"type": "message_start", "message": body | {"content": []}}]
    for index, block in enumerate(content):
        begun = block | {"input": {}} if "input" in block else block
        events.append({"type": "content_block_start", "index": index, "content_block": begun})
        for piece in _pieces(block["input"]) if "input" in block else ():
            delta = {"type": "input_json_delta", "partial_json": piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return body | ending | {"content": content}, events


def _gemini(calls):
    def reply(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
        return {"candidates": [candidate], "modelVersion": MODEL, "usageMetadata": usage}

    # Most of its models give no ids.
    parts = [
        c if isinstance(c, dict) else {"functionCall": {"name": c[1], "args": c[2]}} for c in calls
    ] or [{"text": "done"}]
    events = [reply([part]) for part in parts[:-1]] + [reply(parts[-1:], finishReason="STOP")]
    return reply(parts, finishReason="STOP"), events


_APIS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/messages": _messages,
    "enerateContent": _gemini,
}
