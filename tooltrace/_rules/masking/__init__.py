"""Turns arguments, results and messages into bounded text with the secrets masked."""

from tooltrace._rules.masking.arguments import capture_arguments, named_arguments, parse_arguments
from tooltrace._rules.masking.hasher import Hasher
from tooltrace._rules.masking.masker import Masker
from tooltrace._rules.masking.output import message_text, read_output, result_text
from tooltrace._rules.masking.redactor import Redactor

__all__ = [
    "Hasher",
    "Masker",
    "Redactor",
    "capture_arguments",
    "message_text",
    "named_arguments",
    "parse_arguments",
    "read_output",
    "result_text",
]
