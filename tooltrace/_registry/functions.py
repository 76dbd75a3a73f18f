"""A plain function as a registered tool, with pydantic for its schema and validation."""

import inspect
import typing
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar

import msgspec
from pydantic import BaseModel, ConfigDict, PydanticUserError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, JsonSchemaWarningKind

from tooltrace._capture.probes import with_probes
from tooltrace._config.options import Options
from tooltrace._errors import InputError
from tooltrace._registry import running
from tooltrace._registry.docstrings import split_docstring
from tooltrace._registry.entry import (
    RegistryEntry,
    ValidArguments,
    parameters_typed_any,
    require_parameters,
)
from tooltrace._rules.checks.definition import CheckedTool
from tooltrace._rules.parameters import Parameters, body_of, name_of

_Parameter = inspect.Parameter


class _SchemaGenerator(GenerateJsonSchema):
    """Writes a JSON schema without titles, which cost tokens and repeat the names."""

    ignored_warning_kinds: ClassVar[set[JsonSchemaWarningKind]] = {  # type: ignore[misc]
        "skipped-choice",
        "non-serializable-default",
    }

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> JsonSchemaValue:
        return {}  # The checks report it as untyped.


class FunctionEntry(RegistryEntry):
    """A plain function in a registry. pydantic makes its schema and validates its arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        description: str | None,
        from_context: tuple[str, ...],
    ) -> None:
        name = options.name or name_of(function)
        self.function = function
        self.from_context = from_context
        self.is_async = running.is_async(function)
        self._probed = with_probes(function)
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            raise InputError(f"{name} has no signature: wrap it in a function") from None
        every = self._signature.parameters
        named = {n: p for n, p in every.items() if p.kind not in {p.VAR_POSITIONAL, p.VAR_KEYWORD}}
        require_parameters(name, from_context, named)
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in every.values())
        if next(iter(named), None) == "self":
            raise InputError(f"{name} is a method: register it from an instance")
        # The recorder omits the parameters that a framework injects, which shows which those are.
        recorded = Parameters(function).name((), named)
        self.injected = tuple(n for n in named if n not in recorded)
        self.context_parameters = {
            n: named[n].default is _Parameter.empty for n in from_context + self.injected
        }
        hidden = frozenset(self.context_parameters) | _partial_keywords(function)
        # The fields get made-up names, since pydantic refuses `json`, `_id` and `model_config`.
        self._fields = {f"p{at}": p for at, p in enumerate(named.values()) if p.name not in hidden}

        from_docstring, texts = split_docstring(_docstring(function), every)
        hints = {p.name: _resolve_annotation(name, function, p) for p in self._fields.values()}
        try:
            self._model = self._build_model(name, hints)
            schema = self._model.model_json_schema(schema_generator=_SchemaGenerator)
        except PydanticUserError as error:
            cause = error.message.partition("\n")[0]
            raise InputError(f"the parameters of {name} have no schema: {cause}") from error
        del schema["title"]
        for parameter, part in schema["properties"].items():
            if text := _annotated_description(hints.get(parameter)) or texts.get(parameter):
                part.setdefault("description", text)
        description = from_docstring if description is None else description
        self._define(
            CheckedTool(name, description, schema, None, hidden, parameters_typed_any(function)),
            options,
            function,
        )

    def _build_model(self, name: str, hints: Mapping[str, Any]) -> type[BaseModel]:
        """Return a pydantic model of the parameters that the language model fills in."""
        fields: dict[str, Any] = {
            field: (hints[p.name], ... if p.default is p.empty else p.default)
            for field, p in self._fields.items()
        }
        config = ConfigDict(
            alias_generator=lambda field: self._fields[field].name,
            arbitrary_types_allowed=True,
            extra="allow" if self.takes_any else "forbid",
        )
        return create_model(name, __config__=config, **fields)

    def bind(
        self,
        arguments: dict[str, Any],
        supplied: Mapping[str, object],
        call_id: str | None,
        *,
        from_json: bool,
    ) -> ValidArguments:
        """Validate the arguments with the pydantic model, and arrange them for the function."""
        if from_json:
            # Strict types take a date or an enum from JSON, though not from a Python string.
            model = self._model.model_validate_json(msgspec.json.encode(arguments))
        else:
            model = self._model.model_validate(arguments)
        validated = dict(model.model_extra or {})
        for field, parameter in self._fields.items():
            # An omitted argument gets the function's own default object, and not pydantic's copy.
            is_default = field not in model.model_fields_set and _has_plain_default(parameter)
            validated[parameter.name] = parameter.default if is_default else vars(model)[field]
        kwargs = {**validated, **supplied}
        args = tuple(
            kwargs.pop(p.name, p.default)
            for p in self._signature.parameters.values()
            if p.kind is p.POSITIONAL_ONLY
        )
        return ValidArguments(validated, args, kwargs, arguments)

    def run(self, bound: ValidArguments, call_id: str | None) -> object:
        return running.call_blocking(partial(self._probed, *bound.args, **bound.kwargs))

    async def arun(self, bound: ValidArguments, call_id: str | None) -> object:
        call = partial(self._probed, *bound.args, **bound.kwargs)
        return await running.call_awaiting(call, is_async=self.is_async)


def _has_plain_default(parameter: _Parameter) -> bool:
    """Say whether a parameter has a default that is not pydantic's `Field(...)`."""
    return parameter.default is not parameter.empty and not isinstance(parameter.default, FieldInfo)


def _partial_keywords(function: Any) -> frozenset[str]:
    """Return the keywords that a `functools.partial` sets, which the model must not override."""
    function = inspect.unwrap(function, stop=lambda layer: isinstance(layer, partial))
    if not isinstance(function, partial):
        return frozenset()
    return _partial_keywords(function.func).union(function.keywords)


def _docstring(function: Any) -> str | None:
    """Return the docstring of a function, a partial's function or a callable object."""
    if isinstance(function, partial) and "__doc__" not in vars(function):
        return _docstring(function.func)
    own: str | None = function.__doc__
    return own if inspect.isroutine(function) else body_of(function).__doc__ or own


def _resolve_annotation(tool: str, function: Callable[..., Any], parameter: _Parameter) -> Any:
    """Return a parameter's type.

    Each is resolved alone, since the others may name what exists only for type checkers.
    """
    if parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    namespace = getattr(body_of(function), "__globals__", {})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]
    except Exception as error:
        raise InputError(f"the type of {tool}'s {parameter.name} is unknown: {error}") from error


def _annotated_description(hint: Any) -> str | None:
    """Return the string in `Annotated[int, "..."]`, also where that is optional."""
    if typing.get_origin(hint) is Annotated:
        return next((part for part in hint.__metadata__ if isinstance(part, str)), None)
    members = typing.get_args(hint)
    return (
        _annotated_description(members[0])
        if len(members) == 2 and members[1] is type(None)
        else None
    )
