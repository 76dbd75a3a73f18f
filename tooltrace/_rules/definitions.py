"""Reads tool definitions in any provider's form, and measures and masks one."""

import json
import re
from collections.abc import Iterable, Mapping
from enum import Enum
from typing import Any

from tooltrace._guard import ignoring
from tooltrace._model.catalogue import MAX_DESCRIPTION_CHARS, MAX_SCHEMA_CHARS
from tooltrace._rules.masking import Redactor
from tooltrace._rules.masking.arguments import capture_attribute
from tooltrace._rules.masking.introspection import instance_attributes
from tooltrace._rules.masking.tokens import SAMPLE_CHARS, estimate_tokens
from tooltrace._rules.messages.parts import ToolDefinition, fields

_SCHEMA_KEYS = (
    *("parameters", "input_schema", "inputSchema", "parameters_json_schema"),
    *("parametersJsonSchema", "params_json_schema", "args_schema"),
)
# A definition may be wrapped in one of these, or be one of several in a group.
_WRAPPERS = ("function", "custom", "toolSpec")
_GROUPS = ("functionDeclarations", "function_declarations", "tools")
# Under these keywords a schema holds values that its parameter may take.
_VALUE_KEYWORDS = frozenset({"default", "const", "enum", "example", "examples", "example_value"})
_NAMED_SCHEMAS = frozenset({"properties", "$defs", "definitions"})
_PUNCTUATION = re.compile(r'[{}\[\]",:]{2,}')
_MAX_SCHEMA_VALUES = 200_000


def read_definitions(given: Iterable[object]) -> tuple[list[ToolDefinition], list[ToolDefinition]]:
    """Return the definitions that the model got, and the deferred ones.

    Each may be a name, or a mapping or object in the form of OpenAI, Anthropic, Gemini, Bedrock or
    MCP. Whatever has no name is passed over.
    """
    loaded: list[ToolDefinition] = []
    deferred: list[ToolDefinition] = []
    for item in given:
        if isinstance(item, str):
            loaded.append(ToolDefinition(item))
            continue
        outer = held = item if type(item) is dict else _fields_of(item)
        if "name" not in held:
            held = next((_fields_of(held[key]) for key in _WRAPPERS if held.get(key)), held)
        name, description = held.get("name"), held.get("description")
        if not name or held.get("type") == "namespace":
            group = next((held[key] for key in _GROUPS if type(held.get(key)) is list), ())
            for found, members in zip((loaded, deferred), read_definitions(group), strict=True):
                found += [m._replace(name=f"{name}.{m.name}") if name else m for m in members]
        elif isinstance(name, str):
            for key in _SCHEMA_KEYS:
                if (schema := held.get(key)) is not None:
                    break
            if type(schema) is dict and len(schema) == 1:
                schema = schema.get("json", schema)  # Bedrock wraps it.
            (deferred if outer.get("defer_loading") is True else loaded).append(
                ToolDefinition(name, description if isinstance(description, str) else None, schema)
            )
    return loaded, deferred


def _fields_of(value: object) -> Mapping[str, Any]:
    """Return a mapping unchanged, or the attributes of an object."""
    return value if isinstance(value, Mapping) else fields(value) or instance_attributes(value)


def plain_schema(schema: object) -> dict[str, Any] | None:
    """Return a copy of a schema as JSON data, or None if it is no schema, cyclic or enormous."""
    room = _MAX_SCHEMA_VALUES

    def copy(value: object) -> Any:
        """Copy one value as JSON data, and raise ValueError once too many have been copied."""
        nonlocal room
        if (room := room - 1) < 0:
            raise ValueError("too many values")
        if isinstance(value, Enum):
            return copy(value.value)
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, Mapping):
            return {str(key): copy(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [copy(part) for part in value]
        # An SDK's own object sends only the fields that are set.
        return {key: copy(part) for key, part in fields(value).items() if part is not None} or None

    # A pydantic model of the arguments may fail in any way to give its schema.
    with ignoring(Exception):
        if isinstance(schema, type):
            schema = schema.model_json_schema()  # type: ignore[attr-defined]
        return plain if isinstance(plain := copy(schema), dict) else None
    return None


def size_of(name: str, description: str | None, schema: object) -> tuple[int, int]:
    """Return the characters and the estimated tokens of a definition as JSON."""
    named = {"name": name, "description": description, "parameters": schema}
    text = _compact_json({key: part for key, part in named.items() if part is not None})
    # A tokenizer reads a run of JSON's punctuation as about one token, and a schema has many.
    squeezed = _PUNCTUATION.sub("::", text)
    parts = (squeezed[at : at + SAMPLE_CHARS] for at in range(0, len(squeezed), SAMPLE_CHARS))
    return len(text), sum(map(estimate_tokens, parts))


def masked_texts(
    description: str | None, schema: object, redactor: Redactor
) -> tuple[str | None, str | None]:
    """Return the description and the schema's JSON as they may be stored.

    A schema that is too long is left out, since a part of one would not be JSON.
    """
    if description is not None:
        description = redactor.text(description, MAX_DESCRIPTION_CHARS)
    with ignoring(RecursionError, ValueError):
        if schema is not None and len(_compact_json(schema)) <= MAX_SCHEMA_CHARS:
            text = _compact_json(_mask_schema(schema, "", redactor))
            return description, text if len(text) <= MAX_SCHEMA_CHARS else None
    return description, None


def _mask_schema(part: object, parameter: str, redactor: Redactor) -> object:
    """Mask a schema's texts. A parameter named `password` keeps its type, and loses its default."""
    if isinstance(part, list):
        return [_mask_schema(item, parameter, redactor) for item in part]
    if not isinstance(part, dict):
        return redactor.text(part, MAX_DESCRIPTION_CHARS) if isinstance(part, str) else part
    masked: dict[str, object] = {}
    for key, value in part.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            value = {
                redactor.label(name, MAX_DESCRIPTION_CHARS): _mask_schema(inner, name, redactor)
                for name, inner in value.items()
            }
        elif redactor.kind_of(key):
            value = _mask_value(value, key, redactor)
        elif key in _VALUE_KEYWORDS:
            value = _mask_value(value, parameter, redactor)
        else:
            value = _mask_schema(value, parameter, redactor)
        masked[redactor.label(key, MAX_DESCRIPTION_CHARS)] = value
    return masked


def _mask_value(value: object, name: str, redactor: Redactor) -> object:
    """Mask a value as it would be if it were the argument `name`."""
    if isinstance(value, list):
        return [_mask_value(item, name, redactor) for item in value]
    if not isinstance(value, dict):
        return capture_attribute(name, value, redactor)
    return {
        redactor.label(key, MAX_DESCRIPTION_CHARS): _mask_value(
            part, name if redactor.kind_of(name) else key, redactor
        )
        for key, part in value.items()
    }


def _compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
