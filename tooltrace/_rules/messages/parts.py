"""The calls, results and definitions that each provider's parser yields, and helpers to read them.

A parser passes over whatever it does not know.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from tooltrace._rules.masking.introspection import instance_attributes
from tooltrace._rules.outcomes import NO_RESULT, Verdict

Fields = Mapping[str, Any]


@dataclass(slots=True, eq=False)
class ToolCallRequest:
    """A call that the model made. Some providers give no id, and some the same one every time."""

    id: str | None
    name: str
    given: object = None
    # The provider runs the tool, and gives its result in a response.
    is_hosted: bool = False
    mcp_server: str | None = None
    # The arguments so far, while a stream is read.
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> object:
        """A mapping, or the JSON text that the model wrote."""
        return "".join(self.pieces) if self.pieces else self.given


class ToolCallResult(NamedTuple):
    """A call's result. Without a verdict, the rules judge the content and the error flag."""

    id: str | None
    content: object = NO_RESULT
    is_error: bool = False
    name: str | None = None
    verdict: Verdict | None = None


class MalformedCall(NamedTuple):
    """A call that the provider could not parse, and what the provider said about it."""

    report: str


class ToolDefinition(NamedTuple):
    """A tool as the model was shown it.

    A name of None means that the model has further tools, which the request does not list.
    """

    name: str | None
    description: str | None = None
    schema: Fields | None = None
    mcp_server: str | None = None


Part = ToolCallRequest | ToolCallResult
UNLISTED = ToolDefinition(None)
# Gemini's reason for ending a response, which gateways pass on.
MALFORMED_CALL = "MALFORMED_FUNCTION_CALL"


class ResponseParser(Protocol):
    """Reads one response, whole or event by event."""

    def feed(self, data: Fields) -> Iterable[Part | MalformedCall]:
        """Yield each call once, when its name is whole. Later events add to its arguments."""


class Provider(Protocol):
    """The functions that each provider's module has."""

    def read(self, message: Fields) -> Iterable[Part]: ...
    def history(self, request: Fields) -> Sequence[object]: ...
    def offers(self, request: Fields) -> Iterable[ToolDefinition]: ...
    def new_parser(self) -> ResponseParser: ...


def fields(value: object) -> Fields:
    """Return a dict unchanged, the fields of an SDK's pydantic object, or else an empty dict.

    Programs put an SDK's own objects among their dicts. None of their code is run.
    """
    if isinstance(value, dict):
        return value
    if not hasattr(type(value), "model_fields"):
        return {}
    return instance_attributes(value) | (getattr(value, "__pydantic_extra__", None) or {})


def as_sequence(value: object) -> Sequence[object]:
    """Return a list or tuple unchanged, and an empty tuple for anything else.

    An iterator is left alone, since reading it would take its items from its owner.
    """
    return value if isinstance(value, list | tuple) else ()


def each_fields(value: object) -> Iterator[Fields]:
    """Yield the fields of each item of a list."""
    return map(fields, as_sequence(value))


def text(value: object) -> str | None:
    """Return a string or an integer as text, or None if it is empty or of another type."""
    return str(value) if isinstance(value, str | int) and value != "" else None


def make_definition(definition: Fields, schema: object, prefix: object = None) -> ToolDefinition:
    """Return a tool's definition, with `prefix` and a dot before its name if there is one."""
    name = qualified_name(prefix, definition.get("name"))
    return ToolDefinition(name or None, text(definition.get("description")), fields(schema) or None)


def qualified_name(*names: object) -> str:
    """Join the names that are not empty with dots."""
    return ".".join(filter(None, map(text, names)))


def content_of(value: object) -> object:
    """Return a result's content. A list of nothing but text blocks becomes their joined text."""
    blocks = list(each_fields(value))
    kinds = ("text", "input_text", "output_text")
    if blocks and all(b.get("type") in kinds and isinstance(b.get("text"), str) for b in blocks):
        return "\n".join(block["text"] for block in blocks)
    return "" if value is None else value
