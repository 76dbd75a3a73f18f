"""The one way to make a record, for a live call and an imported one alike.

    prepare_tool   once for each tool
    make_start     when a call begins
    assess         when an attempt ends, and never later: the host may then change the result
    make_record    when the call ends

Each step masks what it is given, so the frozen values between the steps hold no secret.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import asdict, replace

from tooltrace._config import ResolvedSettings
from tooltrace._config.file import NO_FILE, NO_RULES, ConfigFile, ToolRules
from tooltrace._config.options import NO_OPTIONS, Options
from tooltrace._model.record import (
    NEVER_RAN,
    Authorization,
    CallRecord,
    CallStart,
    Outcome,
    Risk,
)
from tooltrace._rules.masking import Hasher, Masker, Redactor, capture_arguments
from tooltrace._rules.masking.arguments import UnparsedArguments
from tooltrace._rules.masking.output import Output, text_of_copy
from tooltrace._rules.masking.tokens import estimate_tokens
from tooltrace._rules.outcomes import NO_RESULT, Excerpt, Verdict
from tooltrace._rules.outcomes.corrections import Correction, correct, has_lists, head_and_tail
from tooltrace._rules.outcomes.expected import is_expected
from tooltrace._rules.outcomes.uncorrected import UncorrectedVerdict, fingerprint

redactor_for = lru_cache(256)(Redactor)
# Reading a member from its enum is slow in Python 3.11.
_OK = Outcome.OK
_UNSET: Any = UNSET
_EMPTY_START = CallStart(
    id="", service="", tool="", started_at=datetime.fromtimestamp(0, UTC), outcome=_UNSET
)


class CallContext(Struct, frozen=True, kw_only=True):
    """Fields of the record that the code around a call knows, not yet masked. None is unknown."""

    # Frameworks have ids of any type, and `str` makes them text.
    conversation_id: object = None
    run_id: object = None
    tool_call_id: str | None = None
    parent_id: str | None = None
    agent: str | None = None
    model: str | None = None
    mcp_server: str | None = None
    mcp_client: str | None = None
    service: str | None = None
    release: str | None = None
    environment: str | None = None
    host: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    schema_hash: str | None = None
    category: str | None = None
    risk: Risk | None = None
    objective: float | None = None
    authorization: Authorization | None = None
    arguments_complete: bool | None = None
    duration_inferred: bool | None = None
    idempotent: bool | None = None

    def given_fields(self) -> dict[str, Any]:
        """Return the fields that are not None."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def with_defaults(self, other: "CallContext") -> "CallContext":
        """Return this context, with each field that is None taken from `other`."""
        return replace(other, **self.given_fields())


NO_CONTEXT = CallContext()


class PreparedTool(Struct, frozen=True):
    """What all the calls of one tool share."""

    redactor: Redactor
    hasher: Hasher
    with_content: bool
    file: ConfigFile
    # The tool's tables in that file.
    rules: ToolRules = NO_RULES
    # The start of any of its calls, without that call's own fields.
    template: CallStart = _EMPTY_START

    def masker(self) -> Masker:
        """Return the masker for a new call."""
        return Masker(self.redactor, self.hasher, self.with_content)


class Attempt(Struct, frozen=True, gc=False):
    """How an attempt ended, as the record will say it: judged, corrected and masked."""

    outcome: Outcome
    rule: str | None = None
    error_type: str | None = None
    error_message: str | None = None
    invalid_fields: tuple[str, ...] = ()
    output_chars: int | None = None
    output_tokens: int | None = None
    output_preview: str | None = None
    output_hash: str | None = None
    expected: bool | None = None
    uncorrected_verdict: str | None = None
    uncorrected_message: str | None = None


def prepare_defaults(settings: ResolvedSettings, hasher: Hasher) -> PreparedTool:
    """Return what the settings say about every tool, to be passed to `prepare_tool`."""
    redactor = redactor_for(settings.redact)
    return PreparedTool(redactor, hasher, settings.capture_content, settings.file)


def prepare_tool(
    base: PreparedTool, name: str, options: Options = NO_OPTIONS, context: CallContext = NO_CONTEXT
) -> PreparedTool:
    """Add a tool's name, options and rules to `base`. `context` holds for all of its calls.

    Options outrank the rules in `tooltrace.toml`, except for privacy, where the stricter wins.
    """
    rules = base.file.rules_for(name)
    redact = options.redact + rules.redact
    redactor = redactor_for(base.redactor.rules + redact) if redact else base.redactor
    with_content = base.with_content and options.capture_content and rules.capture_content
    masker = Masker(redactor, base.hasher, with_content)
    template = replace(base.template, tool=masker.field("tool", name))
    for source in (declared_context(rules), declared_context(options), context):
        template = with_context(template, source, masker)
    return PreparedTool(redactor, base.hasher, with_content, base.file, rules, template)


def declared_context(declared: Options | ToolRules) -> CallContext:
    """Return the fields of the record that a tool's options or rules give."""
    if declared is NO_OPTIONS or declared is NO_RULES:
        return NO_CONTEXT
    return CallContext(category=declared.category, risk=declared.risk, objective=declared.objective)


def make_start(
    tool: PreparedTool,
    masker: Masker,
    id: str,
    started_at: datetime,
    arguments: Mapping[str, object] | None,
) -> CallStart:
    """Return the start of a call. `arguments` come from `named_arguments`, or are not known."""
    if arguments is None or not masker.with_content:
        masker.learn_from(arguments)
        return replace(tool.template, id=id, started_at=started_at, arguments_complete=False)
    captured = capture_arguments(arguments, masker.redactor, masker.hasher, masker.secrets)
    if captured.secrets:
        masker.learn(captured.secrets)
    return replace(
        tool.template,
        id=id,
        started_at=started_at,
        arguments=captured.json,
        arguments_hash=captured.hash,
        arguments_complete=captured.complete and type(arguments) is not UnparsedArguments,
    )


def with_context(
    start: CallStart, context: CallContext, masker: Masker, *, only_gaps: bool = False
) -> CallStart:
    """Return `start` with the fields of `context`, masked. `only_gaps` keeps those already set."""
    if context is NO_CONTEXT:
        return start
    known = context.given_fields()
    for name in known:
        had = getattr(start, name) if only_gaps else None
        known[name] = masker.field(name, known[name]) if had is None else had
    return replace(start, **known)


def with_attribute(start: CallStart, key: object, value: object, masker: Masker) -> CallStart:
    """Return `start` with one more attribute, masked."""
    return replace(start, attributes=masker.with_attribute(start.attributes, key, value))


def assess(
    verdict: Verdict,
    content: object,
    rules: ToolRules,
    masker: Masker,
    excerpt: Excerpt | None = None,
    file: ConfigFile = NO_FILE,
) -> Attempt:
    """Return an ended attempt, with its verdict corrected and its result measured and masked.

    `rules` are the tool's tables in `file`. An `excerpt` is recorded in place of `content`.
    """
    chars = tokens = preview = digest = output = None
    if content is not NO_RESULT:
        is_quoted = verdict.message is not None or (rules is not NO_RULES and has_lists(rules))
        output = masker.read_result(content, is_quoted)
    if rules is not NO_RULES:
        correction = correct(verdict, rules, _searchable_ends(content, output, excerpt, rules))
        if correction.key is not None:
            attempt = assess(correction.verdict, content, NO_RULES, masker, excerpt)
            return replace(attempt, **uncorrected_fields(verdict, correction, masker, file))
        verdict = correction.verdict
    if excerpt is not None:
        output = _read_excerpt(excerpt, masker)
    if output is not None:
        chars, tokens = output.chars, output.tokens
        if masker.with_content:
            preview = output.preview(masker.redactor, masker.secrets)
            digest = None if output.identity is None else masker.hasher.digest(output.identity)
    if verdict.outcome is _OK:
        return Attempt(_OK, verdict.rule, None, None, (), chars, tokens, preview, digest)
    # A returned error is often its own message, and both have the same limit.
    is_preview = output is not None and output.copier is None and verdict.message == output.text
    message = preview if is_preview else masker.field("error_message", verdict.message)
    error_type = masker.field("error_type", verdict.error_type)
    fields = verdict.invalid_fields and masker.field("invalid_fields", verdict.invalid_fields)
    outcome, rule, expected = verdict.outcome, verdict.rule, is_expected(verdict)
    return Attempt(
        outcome, rule, error_type, message, fields, chars, tokens, preview, digest, expected
    )


def uncorrected_fields(
    before: Verdict, correction: Correction, masker: Masker, file: ConfigFile
) -> dict[str, str | None]:
    """Return the fields by which a reader can undo a correction, masked."""
    error_type = masker.field("error_type", before.error_type)
    masked = before._replace(error_type=error_type, expected=is_expected(before))
    folder = None if file.path is None else fingerprint(file.path.parent)
    # Any other outcome keeps the message as its own.
    message = before.message if correction.verdict.outcome is _OK else None
    return {
        "uncorrected_verdict": str(
            UncorrectedVerdict.from_verdict(masked, correction.cause, folder)
        ),
        "uncorrected_message": masker.field("uncorrected_message", message),
    }


def make_record(
    start: CallStart, attempt: Attempt, seconds: float | None, price: float | None
) -> CallRecord:
    """Return the record of a call that took `seconds`, at `price` for each attempt that ran."""
    # A start has tokens if the model received something other than the tool's result.
    tokens, is_inferred = start.output_tokens, start.duration_inferred
    return replace(
        start,
        duration_seconds=seconds,
        duration_inferred=is_inferred if seconds is None else bool(is_inferred),
        outcome=attempt.outcome,
        outcome_rule=attempt.rule,
        error_type=attempt.error_type,
        error_message=attempt.error_message,
        invalid_fields=attempt.invalid_fields,
        output_chars=attempt.output_chars,
        output_tokens=attempt.output_tokens if tokens is None else tokens,
        output_preview=attempt.output_preview,
        output_hash=attempt.output_hash,
        expected=attempt.expected,
        uncorrected_verdict=attempt.uncorrected_verdict,
        uncorrected_message=attempt.uncorrected_message,
        cost=price and cost_of(price, attempt.outcome, start.attempts, start.cache_hit),
    )


def cost_of(price: float, outcome: Outcome, attempts: int, cache_hit: bool | None) -> float:
    """Return the cost of a call. Its last attempt is free if the tool did not run in it."""
    return price * (attempts - (bool(cache_hit) or outcome in NEVER_RAN))


def _searchable_ends(
    content: object, output: Output | None, excerpt: Excerpt | None, rules: ToolRules
) -> tuple[str, str]:
    """Return the head and tail of a result, in which a tool's listed phrases are looked for."""
    if output is None or not has_lists(rules):
        return "", ""
    if output.copier is None:
        head, tail = head_and_tail(content)
    else:  # The head may become the message, so it leaves out the structure's secret parts.
        head, tail = text_of_copy(output.copy), head_and_tail(output.text)[1]
    return head if excerpt is None else head_and_tail(excerpt.text)[0], tail


def _read_excerpt(excerpt: Excerpt, masker: Masker) -> Output:
    """Read the start of a result that came in pieces, and scale its size to the whole."""
    output = masker.read_result(excerpt.text, is_quoted=False)
    if excerpt.chars == output.chars:
        return output
    tokens = estimate_tokens(excerpt.text, excerpt.chars)
    return replace(output, chars=excerpt.chars, tokens=tokens, identity=None)
