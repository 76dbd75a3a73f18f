"""A registered tool: what the model is told about it, and how to run it."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, NamedTuple

from tooltrace._config.options import Options
from tooltrace._config.tools import Tool, hash_definition
from tooltrace._errors import InputError
from tooltrace._model.record import Risk
from tooltrace._rules.checks.definition import CheckedTool

FRAMEWORK = "registry"
ORIGINAL_ATTRIBUTE = "__tooltrace_registered__"


class ToolInfo(NamedTuple):
    """A tool, as the `authorize` hook sees it."""

    name: str
    description: str
    category: str | None
    risk: Risk | None
    cost: float | None


Hook = Callable[[ToolInfo, dict[str, Any], Any], object | Awaitable[object]]


class ValidArguments(NamedTuple):
    """Arguments that passed validation."""

    # The model's arguments, converted and with defaults, for the hook.
    validated: dict[str, Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The arguments before validation, for a LangChain tool, which validates them again.
    source: dict[str, Any]


class RegistryEntry:
    """The base of a registered function or LangChain tool: its definition, and how to run it."""

    definition: CheckedTool
    tool: Tool
    # The tool has no sync form.
    is_async: bool
    # The model may pass names that the schema does not list.
    takes_any: bool
    # The parameters to fill from the context, and whether each is required.
    context_parameters: dict[str, bool]

    @property
    def info(self) -> ToolInfo:
        """The tool as the `authorize` hook sees it."""
        options, definition = self.tool.options, self.definition
        return ToolInfo(
            definition.name, definition.description, options.category, options.risk, options.cost
        )

    def bind(
        self,
        arguments: dict[str, Any],
        supplied: Mapping[str, object],
        call_id: str | None,
        *,
        from_json: bool,
    ) -> ValidArguments:
        """Validate the model's `arguments`, and add those that the caller `supplied`."""
        raise NotImplementedError

    def run(self, bound: ValidArguments, call_id: str | None) -> object:
        """Run the tool to its end in this thread, and return its result."""
        raise NotImplementedError

    async def arun(self, bound: ValidArguments, call_id: str | None) -> object:
        """Run the tool without blocking the event loop, and return its result."""
        raise NotImplementedError

    def custom_error_text(self, error: Exception) -> str | None:
        """Return what the tool's author wants the model to read in place of this error."""
        return None

    def _define(self, definition: CheckedTool, options: Options, *functions: object) -> None:
        """Set the tool's definition, and the options with which its calls are recorded."""
        # The record holds the model's raw values, so it cannot see that one becomes a `SecretStr`.
        options = options.with_defaults(Options(redact=tuple(_password_fields(definition.schema))))
        schema_hash = hash_definition(definition.description, definition.as_function())
        self.tool = Tool(definition.name, FRAMEWORK, functions, options, schema_hash)
        self.definition = definition._replace(risk=self.tool.options.risk)


class ToolWithHook(NamedTuple):
    """A tool, with the hook of the registry that it comes from."""

    entry: RegistryEntry
    hook: Hook | None


def registered_original(tool: object) -> ToolWithHook | None:
    """Return the registered tool and hook behind a tool from `to_langchain`, or else None."""
    original = getattr(type(tool), ORIGINAL_ATTRIBUTE, None)
    return original if isinstance(original, ToolWithHook) else None


def _password_fields(schema: object) -> Iterator[str]:
    """Yield the names of the fields, at any depth, that a schema marks as passwords."""
    if isinstance(schema, dict):
        for name, part in schema.items():
            yield from [name] if _is_password(part) else _password_fields(part)
    elif isinstance(schema, list):
        for part in schema:
            yield from _password_fields(part)


def _is_password(part: object) -> bool:
    """Say whether a schema, its items or an alternative has the format of a `SecretStr`."""
    if isinstance(part, list):
        return any(map(_is_password, part))
    if not isinstance(part, dict):
        return False
    return part.get("format") == "password" or _is_password([part.get("anyOf"), part.get("items")])


def parameters_typed_any(function: Any) -> frozenset[str]:
    """Return the parameters that are annotated as `Any` or `object`.

    The annotation is matched as text, which is the same whether or not annotations are postponed.
    """
    written = r"(typing\.|Annotated\[|Optional\[|Union\[|<class ')*(Any|object)\b"
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins have none.
        return frozenset()
    return frozenset(p.name for p in parameters if re.match(written, str(p.annotation)))


def require_parameters(name: str, from_context: tuple[str, ...], known: Mapping[str, Any]) -> None:
    """Raise `InputError` if `from_context` names a parameter that the tool does not take."""
    for parameter in from_context:
        if parameter not in known:
            raise InputError(f"from_context names {parameter!r}, which {name} does not take")
