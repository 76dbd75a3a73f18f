"""Turns arguments, results and messages into bounded text with the secrets masked."""

from tooltrace._rules.masking.arguments import Arguments, capture_arguments, capture_attribute
from tooltrace._rules.masking.hasher import Hasher
from tooltrace._rules.masking.messages import SecretKeeper, message_text
from tooltrace._rules.masking.output import Output, capture_output, measure_output, result_text
from tooltrace._rules.masking.redactor import Redactor

__all__ = [
    "Arguments",
    "Hasher",
    "Output",
    "Redactor",
    "SecretKeeper",
    "capture_arguments",
    "capture_attribute",
    "capture_output",
    "measure_output",
    "message_text",
    "result_text",
]
