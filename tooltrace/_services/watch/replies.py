"""Judges whether an HTTP reply accepts a message. Many services refuse one with the status 200."""

import re

import msgspec

_FLAGS = ("ok", "success")
_CODES = ("errcode", "errno", "error_code", "errorcode", "retcode", "statuscode", "code")
_VERDICTS = ("status", "result")
_REMARKS = ("errmsg", "msg", "message")
_GOOD = re.compile(r"\s*(ok|success(ful)?|成功)\W*", re.IGNORECASE)
_BAD = re.compile(
    r"\s*(error|fail(ed|ure)?|rejected|webhook message delivery failed)\b", re.IGNORECASE
)
_NO_ERROR = re.compile(r"ok|success|none|null|false|0", re.IGNORECASE)


def refusal_reason(status: int, body: bytes) -> str | None:
    """Return why a reply is a refusal, or None if it is not.

    The reason quotes only numbers, since a reply may repeat the secret in the address.
    """
    if 300 <= status < 400:
        return f"it answered with a redirect (HTTP {status}), so give the final address"
    if not 200 <= status < 300:
        return f"it answered with HTTP {status}"
    text = body.decode("utf-8-sig", "replace")
    try:
        reply = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        reply = text
    if not isinstance(reply, dict):
        return "it refused the message" if _BAD.match(str(reply)) else None
    fields = {name.lower(): value for name, value in reply.items()}
    code = next(filter(None, (_error_code(fields.get(name)) for name in _CODES)), None)
    if not _is_refusal(fields, has_error_code=code is not None):
        return None
    return f"it refused the message with code {code}" if code else "it refused the message"


def _is_refusal(fields: dict[str, object], *, has_error_code: bool) -> bool:
    """Return whether a JSON reply reports a failure, in any of the ways that services use."""
    if any(fields.get(name) in (False, "false") for name in _FLAGS):
        return True
    # Some services have their own code for success, such as 1000, and then also say so in words.
    if any(fields.get(name) is True for name in _FLAGS) or any(
        _says_good(fields.get(name)) for name in (*_VERDICTS, *_REMARKS)
    ):
        return False
    error, errors = fields.get("error"), fields.get("errors")
    error = error.get("code", error) if isinstance(error, dict) else error
    return (
        has_error_code
        or any(fields.get(name) is False or _BAD.match(str(fields.get(name))) for name in _VERDICTS)
        or fields.get("status") in range(400, 600)
        or (bool(error) and not _NO_ERROR.fullmatch(str(error)))
        or (isinstance(errors, list) and bool(errors))
    )


def _says_good(value: object) -> bool:
    return isinstance(value, str) and _GOOD.fullmatch(value) is not None


def _error_code(value: object) -> int | None:
    """Return the value as an error code, or None if it is no number, zero or a 2xx status."""
    if not re.fullmatch(r"-?[0-9]{1,9}", str(value)):
        return None
    code = int(str(value))
    return None if code == 0 or 200 <= code < 300 else code
