"""Takes a model's call through validation, the `authorize` hook, the tool and the record."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgspec.structs import replace

from tooltrace._capture.handle import CallHandle
from tooltrace._capture.origin import NO_ORIGIN
from tooltrace._config.tools import Tool
from tooltrace._guard import guarded, warn_once
from tooltrace._model.record import Authorization, Outcome
from tooltrace._registry import mistakes, running
from tooltrace._registry.entry import FRAMEWORK, Hook, RegistryEntry, ValidArguments
from tooltrace._registry.mistakes import Rejection
from tooltrace._rules.masking import Redactor, message_text
from tooltrace._rules.masking.copier import ValueCopier
from tooltrace._rules.masking.objects import MAX_HASHED_BYTES
from tooltrace._rules.outcomes import Ending, Verdict, judge_exception, judge_result, unwrap
from tooltrace._rules.outcomes.verdict import RETURNED_ERROR
from tooltrace._rules.records import CallContext
from tooltrace.integrations._langchain_presence import langchain_origin

MAX_ERROR_CHARS = 2000
_NEEDS_A_HOOK = {"external_write", "irreversible"}
# Exceptions with these outcomes steer a framework, as LangGraph's `interrupt()` does.
_CONTROL_FLOW = {Outcome.PAUSED, Outcome.OK}
_TRACEBACK = "Traceback (most recent call last)"
_FRAMES = re.compile(
    rf'(?m)(?:{re.escape(_TRACEBACK)}:|^ +File ".*", line \d+).*\n?(?:[ \t].*\n?)*'
)
_ABSENT = object()


class DispatchRequest:
    """One call of a registered tool. Its arguments are validated when it is constructed.

    After `authorize`, either `rejection` is set or the tool may run with `bound`.
    """

    entry: RegistryEntry
    bound: ValidArguments
    rejection: Rejection | None = None
    _authorization: Authorization | None = None
    _call = CallHandle()

    def __init__(
        self,
        name: str,
        entries: Mapping[str, RegistryEntry],
        arguments: object,
        call_id: str | None,
        context: object,
        injected: Mapping[str, object] | None = None,
    ) -> None:
        self._name, self._call_id, self._context = name, call_id, context
        # What a framework injects may be a whole graph state, too large to search for secrets.
        self._injected = dict(injected or {})
        self._from_context: dict[str, object] = {}
        parsed = mistakes.parse_or_reject(arguments)
        self._arguments = {} if isinstance(parsed, Rejection) else parsed
        self._arguments_to_record = arguments if isinstance(parsed, Rejection) else parsed
        if name not in entries:
            self._tool = Tool(name or "_unnamed", FRAMEWORK)
            self.rejection = mistakes.reject_unknown_tool(name, entries)
            return
        self.entry = entries[name]
        self._tool = self.entry.tool
        if isinstance(parsed, Rejection):
            self.rejection = parsed
        elif lacking := self._fill_from_context():
            reason = f"the caller's context has no {', '.join(lacking)}"
            warn_once(f"context {name}", f"{name} was refused: {reason}")
            self._refuse("missing_context", reason)
        else:
            self._validate(from_json=isinstance(arguments, str | bytes))

    def authorize(self, hook: Hook | None) -> None:
        """Ask the hook, or apply the risk rule if there is none. A refusal sets `rejection`."""
        if self._passes_risk_rule(hook) and hook is not None:
            with self._handling_hook_errors():
                self._apply_decision(running.call_blocking(self._bind_hook(hook)))

    async def aauthorize(self, hook: Hook | None) -> None:
        """Do as `authorize` does, without blocking the event loop."""
        if self._passes_risk_rule(hook) and hook is not None:
            with self._handling_hook_errors():
                question = self._bind_hook(hook)
                self._apply_decision(
                    await running.call_awaiting(question, is_async=running.is_async(hook))
                )

    def dispatch(self, hook: Hook | None) -> dict[str, Any]:
        """Authorize, run and record the call, and return the answer for the model."""
        self.authorize(hook)
        if self.rejection is not None:
            return {"ok": False, "error": self.reject(self.rejection)}
        try:
            with self.begin() as call:
                result = self.entry.run(self.bound, self._call_id)
                call.end_attempt(Ending(result))
        except Exception as error:
            if judge_exception(error).outcome in _CONTROL_FLOW:
                raise
            return self._answer_for_error(error)
        return self._answer_for_result(result)

    async def adispatch(self, hook: Hook | None) -> dict[str, Any]:
        """Do as `dispatch` does, without blocking the event loop."""
        await self.aauthorize(hook)
        if self.rejection is not None:
            return {"ok": False, "error": self.reject(self.rejection)}
        try:
            with self.begin() as call:
                result = await self.entry.arun(self.bound, self._call_id)
                call.end_attempt(Ending(result))
        except Exception as error:
            if judge_exception(error).outcome in _CONTROL_FLOW:
                raise
            return self._answer_for_error(error)
        return self._answer_for_result(result)

    def reject(self, rejection: Rejection) -> str:
        """Record a call that does not run, and return what to tell the model."""
        with self.begin() as call:
            call.end_attempt(Ending(verdict=rejection.verdict))
        return self._mask_for_model(rejection.explanation)

    def begin(self, *, only_join: bool = False) -> CallHandle:
        """Start recording the call, or with `only_join` join the record that LangChain started.

        This comes after the hook, so that waiting for a person does not count as latency.
        """
        call = self._call = CallHandle()
        context = CallContext(tool_call_id=self._call_id or None)
        if only_join:
            call.join(self._tool, context)
        else:
            # A graph's node may be the one that dispatches.
            origin = guarded(langchain_origin)(self._tool, self._arguments) or NO_ORIGIN
            context = replace(context, authorization=self._authorization).with_defaults(
                origin.context
            )
            call.begin(self._tool, self._arguments_to_record, replace(origin, context=context))
        # The hook is asked again when a framework retries, and its last decision stands.
        call.set_context(CallContext(authorization=self._authorization))
        if self._from_context and call.redactor is not None:
            call.add_secrets(self._secrets_in(self._from_context, call.redactor))
        return call

    def _fill_from_context(self) -> Collection[str]:
        """Fill hidden parameters from the context, and return the required ones that it lacks."""
        context = self._context
        for name in self.entry.context_parameters.keys() - self._injected.keys():
            if isinstance(context, Mapping):
                value = context.get(name, _ABSENT)
            else:
                value = getattr(context, name, _ABSENT)
            if value is not _ABSENT:
                self._from_context[name] = value
        wanted, filled = self.entry.context_parameters.items(), self._from_context | self._injected
        return [name for name, required in wanted if required and name not in filled]

    def _validate(self, *, from_json: bool) -> None:
        """Set `bound` if the arguments are valid, and `rejection` if they are not."""
        unknown = mistakes.unknown_names(self.entry, self._arguments)
        # `city: str = None` shows the model a default of null, which its type would refuse.
        properties = self.entry.definition.schema["properties"]
        dropped = set(unknown) | {
            name
            for name, part in properties.items()
            if self._arguments.get(name, _ABSENT) is None and _defaults_to_null(part)
        }
        known = {name: value for name, value in self._arguments.items() if name not in dropped}
        supplied, invalid = self._from_context | self._injected, None
        try:
            self.bound = self.entry.bind(known, supplied, self._call_id, from_json=from_json)
        except Exception as error:
            if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):
                invalid = error
            elif not unknown and known.keys() >= set(
                self.entry.definition.schema.get("required", ())
            ):
                # One of the tool's validators is broken, which is no fault of the model's.
                verdict = judge_exception(error)
                self.rejection = Rejection(verdict, _describe_failure(verdict))
                return
        self.rejection = mistakes.reject_bad_arguments(self.entry, known, unknown, invalid)

    def _passes_risk_rule(self, hook: Hook | None) -> bool:
        """Refuse a risky tool that has no hook, and say whether the call is still unrejected."""
        risk = self._tool.options.risk
        if self.rejection is None and hook is None and risk in _NEEDS_A_HOOK:
            self._refuse("risk", f"its risk is {risk}, and no authorize hook is there to allow it")
        return self.rejection is None

    def _bind_hook(self, hook: Hook) -> "partial[object]":
        """Return the hook with this call's tool, arguments and context filled in."""
        return partial(hook, self.entry.info, dict(self.bound.validated), self._context)

    @contextmanager
    def _handling_hook_errors(self) -> Iterator[None]:
        """Turn the hook's exception into a refusal, but record and re-raise an interrupt."""
        try:
            yield
        except BaseException as error:
            verdict = judge_exception(error)
            if not isinstance(error, Exception) or verdict.outcome is Outcome.PAUSED:
                with self.begin():
                    raise
            # What went wrong in a policy is for the record, and not for the model.
            self._refuse("authorize_raised", "it could not be authorized", verdict)

    def _apply_decision(self, answer: object) -> None:
        """Allow the call if the hook answered True, and refuse it otherwise."""
        if answer is True:
            self._authorization = "allowed"
        else:
            has_reason = isinstance(answer, str) and answer.strip()
            self._refuse("authorize", str(answer) if has_reason else "it is not authorized")

    def _refuse(self, rule: str, reason: str, cause: Verdict | None = None) -> None:
        """Reject the call as `denied`. `cause` is the verdict on an exception from the hook."""
        self._authorization = "refused"
        message = f"the authorize hook raised {_describe_failure(cause)}" if cause else reason
        verdict = Verdict(Outcome.DENIED, rule, cause.error_type if cause else None, message)
        self.rejection = Rejection(verdict, f"This call of {self._name} was refused: {reason}")

    def _answer_for_error(self, error: Exception) -> dict[str, Any]:
        """Return the answer for the model when the tool has raised."""
        try:
            wording = self.entry.custom_error_text(error)
        except Exception:  # The tool's error handler is broken too.
            wording = None
        return {
            "ok": False,
            "error": self._mask_for_model(wording or _describe_failure(judge_exception(error))),
        }

    def _answer_for_result(self, result: object) -> dict[str, Any]:
        """Return the answer for the model when the tool has returned, which may be a failure."""
        verdict = self._call.verdict or judge_result(result)
        if verdict.outcome is Outcome.OK:
            return {"ok": True, "data": result}
        # All of the result, since it may hold a hint that the record's message leaves out.
        content = unwrap(result).content
        text = "" if content is None else message_text(content)
        is_declared = verdict.rule in {"fail", "error_if"}
        has_escaped_traceback = f"{_TRACEBACK}:\\n" in text
        if is_declared or has_escaped_traceback or not text:
            text = _describe_failure(verdict)
        return {"ok": False, "error": self._mask_for_model(text, content)}

    def _mask_for_model(self, text: str, result: object = None) -> str:
        """Return an error's text masked, cut and without stack frames.

        It is masked whatever `capture_content` says, which is about records alone.
        """
        redactor = self._call.redactor or Redactor(self._tool.options.redact)
        known = self._secrets_in([self._arguments_to_record, self._from_context, result], redactor)
        known += self._call.secrets
        masked = redactor.text(text, 8 * MAX_ERROR_CHARS, known)
        return redactor.text(_FRAMES.sub("", masked).strip(), MAX_ERROR_CHARS) or "The call failed."

    def _secrets_in(self, value: object, redactor: Redactor) -> tuple[str, ...]:
        """Return the values that stand under secret names in `value`."""
        copier = ValueCopier(redactor, MAX_HASHED_BYTES)
        copier.copy_value(value)
        return copier.secrets()


def _defaults_to_null(part: object) -> bool:
    return isinstance(part, dict) and part.get("default", _ABSENT) is None


def _describe_failure(verdict: Verdict) -> str:
    """Return a verdict as `Type: message`, without a type that adds nothing."""
    kind, message = verdict.error_type, verdict.message
    if kind is None or (message and (kind == RETURNED_ERROR or message.startswith(kind))):
        return message or verdict.outcome.value
    return f"{kind}: {message}" if message else kind
