"""Finds tool calls and their results in the messages of a model's API, given as plain dicts."""

from tooltrace._rules.messages.pairing import Pair, Pairing, pair, read_message
from tooltrace._rules.messages.parts import Answer, Asked, Offer

__all__ = ["Answer", "Asked", "Offer", "Pair", "Pairing", "pair", "read_message"]
