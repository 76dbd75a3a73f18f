"""Reads the bearer tokens that a server shares with its writers and its readers."""

import os
import re

from tooltrace._errors import InputError


def token_from_variable(variable: str) -> str | None:
    """Return the token that this variable holds, or refuse one that no header could carry."""
    token = os.environ.get(variable, "").strip()
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{variable} must be printable ASCII without spaces")
    return token or None
