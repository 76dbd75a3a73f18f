"""Judges a structure by its top-level fields. Deeper fields are data, and are not judged."""

from enum import Enum
from typing import Any

from tooltrace._model.record import FAILURES, Outcome
from tooltrace._rules.masking.introspection import instance_attributes
from tooltrace._rules.masking.lazy_pattern import lazy
from tooltrace._rules.outcomes import validation
from tooltrace._rules.outcomes.envelopes import first_text
from tooltrace._rules.outcomes.reasons import failure_verdict, outcome_of
from tooltrace._rules.outcomes.shell import judge_exit
from tooltrace._rules.outcomes.text_rules import judge_text
from tooltrace._rules.outcomes.verdict import MAX_ERROR_TYPE, MAX_MESSAGE, SUCCESS, Verdict

_EXIT_KEYS = ("returncode", "return_code", "returnCode", "exit_code", "exitCode", "exit_status")
_ERROR_KEYS = ("error", "Error", "error_message", "errorMessage", "error_msg", "err", "错误")
_CODE_KEYS = ("errcode", "error_code", "errorCode")
_MESSAGE_KEYS = (
    *("message", "Message", "msg", "errmsg", "detail", "reason", "error_description", "stderr"),
)
_TYPE_KEYS = ("error_type", "errorType", *_CODE_KEYS, "code")
_KEYS_BY_ROLE = {
    "flag": ("isError", "is_error"),
    "timed_out": ("timed_out", "timedOut"),
    "exit": _EXIT_KEYS,
    "metadata": ("metadata",),
    "success": ("ok", "success", "Success", "succeeded", "successful", "is_success", "成功"),
    "status": ("status", "Status", "状态"),
    "result": ("result",),
    "error": (*_ERROR_KEYS, *_CODE_KEYS, "errors"),
    "http": ("status_code", "statusCode", "http_status"),
    "code": ("code",),
}
_ROLES = {key: role for role, keys in _KEYS_BY_ROLE.items() for key in keys}
RULE_KEYS = frozenset(_ROLES)

# An API's error body has only these. With any other field, a message is about some data.
BODY_MESSAGE_KEYS = frozenset({"message", "Message", "detail", "title", "fault"})
BODY_KEYS = BODY_MESSAGE_KEYS | (
    {"description", "code", "type", "__type", "errors", "hint"}
    | {"details", "documentation_url", "request_id", "requestId", "trace_id", "traceId"}
)

_SUCCESS_WORDS = frozenset({"ok", "success", "succeeded", "true", "成功"})
_NO_ERROR = _SUCCESS_WORDS | {
    "",
    "none",
    "(none)",
    "null",
    "nil",
    "false",
    "no error",
    "n/a",
    "0",
    "无",
}
_ERROR_WORDS = frozenset({"error", "错误"})
_TIMEOUT_WORDS = frozenset({"timeout", "timed_out", "超时"})
_FAILURE_WORDS = _TIMEOUT_WORDS | {"failed", "failure", "fail", "not_found", "失败"}
_REFUSAL_WORDS = frozenset({"denied", "rejected"})
_PLAIN = frozenset({str, bool, int, dict, list})
# A wider structure is a record with an `error` column, or a file of settings or translations.
_MAX_REPLY_FIELDS = 16
_code_word = lazy(
    r"[A-Za-z][a-z]{1,15}(?:[_.]?[A-Z][a-z]{1,15}|[_.][a-z]{1,15}){0,5}|[A-Z]{2,15}(?:_[A-Z]{1,15}){0,5}"
)


def judge_fields(fields: dict[Any, Any]) -> Verdict:
    """Judge a structure by its flags, exit code, status and error fields, in that order."""
    by_role: dict[str, Any] = {}
    for key in fields if len(fields) < len(_ROLES) else _ROLES:
        if key in _ROLES and (value := fields.get(key)) is not None:
            by_role[_ROLES[key]] = value if type(value) in _PLAIN else _enum_value(value)
    if not by_role:
        return SUCCESS
    if by_role.get("flag") is True:
        return _failure_from_fields("is_error_field", fields)
    if by_role.get("timed_out") is True:
        return _failure_from_fields("timed_out", fields, outcome=Outcome.TIMEOUT)
    success, exit_code = by_role.get("success"), by_role.get("exit")
    if exit_code is None and type(metadata := by_role.get("metadata")) is dict:
        exit_code = _first_value(metadata, _EXIT_KEYS)
    if type(exit_code) is int and exit_code and success is not True:
        streams = (
            _first_text(fields, ("output", "stdout")),
            _first_text(fields, ("stderr", *_ERROR_KEYS)),
        )
        output = "\n".join(streams)
        return judge_exit(exit_code if exit_code.bit_length() < 64 else 256, output)
    if type(success) in (bool, int, str) and success in (False, "false", "False"):
        return _failure_from_fields("success_field", fields)
    status = by_role.get("status", by_role.get("result"))
    word = status[:32].lower() if type(status) is str else None
    if word in _ERROR_WORDS or (word in _FAILURE_WORDS and not _is_data_record(fields)):
        return _failure_from_fields(
            "status_field", fields, outcome=Outcome.TIMEOUT if word in _TIMEOUT_WORDS else None
        )
    if success is True or type(exit_code) is int or word in _SUCCESS_WORDS:
        return SUCCESS
    if "error" in by_role and len(fields) <= _MAX_REPLY_FIELDS and _reports_error(fields):
        return _failure_from_fields("error_field", fields)
    http_status = by_role.get("http", by_role.get("status"))
    if http_status is None and "code" in by_role and _first_text(fields, _MESSAGE_KEYS):
        http_status = by_role["code"]
    if type(http_status) is int and 400 <= http_status < 600:
        return _failure_from_fields("http_status", fields, error_type=f"http_{http_status}")
    code = by_role.get("code", status)
    # A ticket with the status `open` may well have a message about an error.
    if type(code) is int or word in _REFUSAL_WORDS or (word and word.isdecimal()):
        return _judge_message(fields, code)
    return judge_body(fields) if fields.keys() <= BODY_KEYS else SUCCESS


def judge_body(fields: dict[Any, Any]) -> Verdict:
    """Judge a structure that is only a message, by the rules for text."""
    detail, fault = fields.get("detail"), fields.get("fault")
    if type(detail) is list and (problems := validation.problems_in_entries(detail)):
        message, names = validation.summary_of(problems), validation.fields_of(problems)
        return Verdict(Outcome.INVALID_ARGS, "message_field", "http_422", message, names)
    if type(fault) is dict and (message := _first_text(fault, ("faultstring",))):
        return failure_verdict("message_field", message)
    # A book or a ticket has a title too, so one counts only if it opens with a status's number.
    title = _first_text(fields, ("title",))
    if title and not title[:3].isdecimal():
        return SUCCESS
    verdict = judge_text(title or _first_text(fields, _MESSAGE_KEYS))
    if verdict.outcome not in FAILURES:
        return SUCCESS
    error_type = _as_error_type(fields.get("code")) or verdict.error_type
    return verdict._replace(rule="message_field", error_type=error_type)


def _judge_message(fields: dict[Any, Any], code: object) -> Verdict:
    """Judge a structure by the message beside its code, since each API has codes of its own."""
    if type(code) not in _PLAIN or code in (0, 200, "200"):
        return SUCCESS
    message = _first_text(fields, _MESSAGE_KEYS)
    if not message or judge_text(message) is SUCCESS or _is_data_record(fields):
        return SUCCESS
    return _failure_from_fields("message_field", fields)


def _reports_error(fields: dict[Any, Any]) -> bool:
    """Say whether a structure's error, error code or list of errors reports a failure."""
    if any(_holds_error(fields[key]) for key in _ERROR_KEYS if key in fields):
        return True
    code = _first_value(fields, _CODE_KEYS)
    if (
        code is not None
        and _holds_error(code)
        and _status_word(_first_value(fields, _MESSAGE_KEYS)) not in _NO_ERROR
    ):
        return True
    # Beside data, a list of errors is a partial result, or the findings of a linter.
    errors = fields.get("errors")
    return (
        type(errors) in (list, dict)
        and _holds_error(errors)
        and all(value is None for key, value in fields.items() if key not in ("errors", "message"))
    )


def _holds_error(value: Any) -> bool:
    """Say whether the value of an error field is an error, and not `""`, `0` or `"none"`."""
    value = _enum_value(value)
    cls = type(value)
    if cls is str:
        return _status_word(value) not in _NO_ERROR
    if cls is dict:
        return (
            bool(value)
            and value.get("code") != 0
            and (
                len(value) > _MAX_REPLY_FIELDS
                or any(item is not None and item != "" for item in value.values())
            )
        )
    if cls is list:
        return bool(value) and type(value[0]) in (str, dict)
    if cls in (bool, int):
        return bool(value)
    return issubclass(cls, BaseException) or "message" in instance_attributes(value)


def _is_data_record(fields: dict[Any, Any]) -> bool:
    """Say whether a structure has an id or many fields, so that its status is data.

    Looking up a failed payment succeeds, and the answer has that payment's id.
    """
    return len(fields) > _MAX_REPLY_FIELDS or any(
        type(key) is str
        and (key == "id" or key.endswith(("_id", "Id")))
        and not key.startswith(("request", "trace"))
        for key in fields
    )


def _failure_from_fields(
    rule: str,
    fields: dict[Any, Any],
    *,
    error_type: str | None = None,
    outcome: Outcome | None = None,
) -> Verdict:
    """Return the verdict on a failed structure, with the message and type from its fields."""
    error = _first_value(fields, (*_ERROR_KEYS, "errors"))
    if type(error) is list and error:
        error = error[0]
    detail = error if type(error) is dict else instance_attributes(error)
    stated = error if type(error) is str else _first_text(detail, _MESSAGE_KEYS)
    if issubclass(type(error), BaseException):
        error_type = type(error).__name__[:MAX_ERROR_TYPE]
        stated = str(error)
    content = fields.get("content")
    said = _first_text(fields, _MESSAGE_KEYS) or (type(content) is list and first_text(content))
    parts = dict.fromkeys(part[:MAX_MESSAGE] for part in (stated, said) if part)
    message = ": ".join(parts) or _first_text(fields, ("content", "output", "result", "title"))
    codes = [*map(detail.get, (*_TYPE_KEYS, "type")), *map(fields.get, _TYPE_KEYS), error]
    error_type = error_type or next(filter(None, map(_as_error_type, codes)), None)
    if outcome is None and error_type and outcome_of(error_type) is Outcome.TIMEOUT:
        outcome = Outcome.TIMEOUT
    return failure_verdict(rule, message, error_type=error_type, outcome=outcome)


def _as_error_type(code: object) -> str | None:
    """Return a code as an error type, such as `code_2` or `user_not_found`, or None for prose."""
    code = _enum_value(code)
    if type(code) is int and 0 < abs(code) < 100_000:
        return f"code_{code}"
    if type(code) is str and len(code) <= MAX_ERROR_TYPE and _code_word().fullmatch(code):
        return code
    return None


def _first_value(fields: dict[Any, Any], keys: tuple[str, ...]) -> Any:
    """Return the value of the first of `keys` that is set."""
    for key in keys:
        if key in fields and (value := fields[key]) is not None:
            return _enum_value(value)
    return None


def _first_text(fields: dict[Any, Any], keys: tuple[str, ...]) -> str:
    """Return the first text under any of `keys`, or an empty one."""
    return next((value for key in keys if type(value := fields.get(key)) is str and value), "")


def _status_word(value: object) -> str | None:
    """Return the start of a text in lower case, or None for any other value."""
    return value[:32].strip().lower() if type(value) is str else None


def _enum_value(value: Any) -> Any:
    """Return an enum member's value, and any other value unchanged."""
    if issubclass(type(value), Enum):
        return instance_attributes(value).get("_value_")
    return value
