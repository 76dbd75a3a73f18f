"""Tool loops as people write them on each model SDK, with no word of tooltrace in them."""

import inspect
import json
from contextlib import contextmanager
from importlib import import_module
from unittest.mock import patch

from pydantic import TypeAdapter, validate_call

from support.model_api import MODEL
from support.situations import Driver, NotOffered
from tooltrace._capture import model_requests, runtime
from tooltrace._rules.history import CallHistory
from tooltrace._rules.messages.pending_calls import PendingCalls
from tooltrace.integrations._model_sdks import recording, unanswered

MODES = ("sync", "async", "stream", "async stream")


@contextmanager
def as_a_new_process(exits=True):
    """Run the block with no memory of any call. If it `exits`, its open calls are given up."""
    token = model_requests.latest_reply.set(None)
    with (
        patch.object(model_requests, "pending", PendingCalls()),
        patch.object(recording, "evidence", recording.ToolEvidence()),
        patch.object(runtime.current(), "history", CallHistory()),
    ):
        try:
            yield
            if exits:
                unanswered.give_up()
        finally:
            model_requests.latest_reply.reset(token)


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def drained(stream):
    stream = await settled(stream)
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)


def definition(name, function):
    schema = TypeAdapter(inspect.unwrap(function)).json_schema()
    return {"name": name, "description": function.__doc__, "parameters": schema}


async def execute(function, arguments):
    if function is None:
        return "There is no such tool.", True
    try:
        given = json.loads(arguments) if isinstance(arguments, str) else arguments
        return await settled(validate_call(function)(**given)), False
    except Exception as error:
        return f"{type(error).__name__}: {error}", True


class Loop(Driver):
    """`ask` sends a history, and gives the messages to add and the calls. `tell` words results."""

    takes_text = True

    def __init__(self, api, mode="sync"):
        super().__init__()
        self.api = api
        self.is_async, self.is_streamed = "async" in mode, "stream" in mode
        self.client = self.connect()

    async def arun(self, functions, *calls, approve=None, retry=False):
        if retry or approve is not None or (isinstance(calls[0][1], str) and not self.takes_text):
            raise NotOffered
        self.api.play(*([call] for call in calls))
        return await self.converse({function.__name__: function for function in functions})

    async def converse(self, functions, history=None, execute=execute, **options):
        history = [self.user("hello")] if history is None else history
        tools, read = self.offer(functions), []
        while True:
            said, calls = await self.ask(history, tools, **options)
            history += said
            if not calls:
                return read
            results = [await execute(functions.get(name), given) for _, name, given in calls]
            read += [result for result, _ in results]
            history += self.tell([(*c[:2], *r) for c, r in zip(calls, results, strict=True)])

    def offer(self, functions):
        return [self.tool(definition(name, function)) for name, function in functions.items()]

    def user(self, text):
        return {"role": "user", "content": text}


class Chat(Loop):
    def connect(self):
        openai = import_module("openai")
        kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
        return kind(base_url=self.api.url, api_key="none")

    def create(self, **request):
        return self.client.chat.completions.create(model=MODEL, **request)

    def tool(self, definition):
        return {"type": "function", "function": definition}

    async def ask(self, history, tools, **options):
        reply = self.create(messages=history, tools=tools, stream=self.is_streamed, **options)
        if not self.is_streamed:
            message = (await settled(reply)).choices[0].message
            calls = message.tool_calls or ()
            return [message], [(c.id, c.function.name, c.function.arguments) for c in calls]
        growing = {}
        for chunk in await drained(reply):
            for piece in chunk.choices[0].delta.tool_calls or ():
                call = growing.setdefault(piece.index, [piece.id, piece.function.name, ""])
                call[2] += piece.function.arguments or ""
        asked = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for id, name, arguments in growing.values()
        ]
        message = {"tool_calls": asked} if asked else {"content": "done"}
        return [{"role": "assistant", **message}], list(growing.values())

    def tell(self, results):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, _, text, _ in results]


class Responses(Chat):
    def create(self, **request):
        return self.client.responses.create(model=MODEL, **request)

    def tool(self, definition):
        return {"type": "function", **definition}

    async def ask(self, history, tools, **options):
        reply = self.create(input=history, tools=tools, stream=self.is_streamed, **options)
        reply = (await drained(reply))[-1].response if self.is_streamed else await settled(reply)
        self.last_id = reply.id
        calls = [item for item in reply.output if item.type == "function_call"]
        said = [item.model_dump(exclude_none=True) for item in reply.output]
        return said, [(call.call_id, call.name, call.arguments) for call in calls]

    def tell(self, results):
        kind = "function_call_output"
        return [{"type": kind, "call_id": id, "output": text} for id, _, text, _ in results]


class Messages(Loop):
    takes_text = False

    def connect(self):
        anthropic = import_module("anthropic")
        kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
        return kind(base_url=self.api.url, api_key="none")

    def tool(self, definition):
        return {"input_schema": definition.pop("parameters"), **definition}

    async def ask(self, history, tools, **options):
        request = {"model": MODEL, "max_tokens": 9, "messages": history, "tools": tools, **options}
        if not self.is_streamed:
            reply = await settled(self.client.messages.create(**request))
        elif self.is_async:
            async with self.client.messages.stream(**request) as stream:
                reply = await stream.get_final_message()
        else:
            with self.client.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        calls = [(b.id, b.name, b.input) for b in reply.content if b.type == "tool_use"]
        return [{"role": "assistant", "content": reply.content}], calls

    def tell(self, results):
        blocks = [
            {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
            for id, _, text, failed in results
        ]
        return [{"role": "user", "content": blocks}]


class Gemini(Loop):
    takes_text = False

    def connect(self):
        genai = import_module("google.genai")
        return genai.Client(vertexai=False, api_key="none", http_options={"base_url": self.api.url})

    def tool(self, definition):
        function = {"parameters_json_schema": definition.pop("parameters"), **definition}
        return {"function_declarations": [function]}

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    async def generate(self, **request):
        models = self.client.aio.models if self.is_async else self.client.models
        if self.is_streamed:
            return await drained(models.generate_content_stream(model=MODEL, **request))
        return [await settled(models.generate_content(model=MODEL, **request))]

    async def ask(self, history, tools, **options):
        chunks = await self.generate(contents=history, config={"tools": tools, **options})
        calls = [(c.id, c.name, c.args) for chunk in chunks for c in chunk.function_calls or ()]
        return [chunk.candidates[0].content for chunk in chunks], calls

    def tell(self, results):
        parts = [
            {
                "function_response": {
                    "name": name,
                    "response": {"error" if failed else "result": text},
                }
            }
            for _, name, text, failed in results
        ]
        return [{"role": "user", "parts": parts}]


def as_sync(function):
    """The situations' tools are coroutines that never wait."""

    def blocking(order: int):
        try:
            function(order).send(None)
        except StopIteration as stop:
            return stop.value

    blocking.__name__, blocking.__doc__ = function.__name__, function.__doc__
    return blocking
