"""The kinds of finding, which detectors raise and mutes name."""

from typing import Literal, get_args

# A tool's findings of one severity come in this order.
Kind = Literal[
    "silence",
    "regression",
    "failing",
    "segment",
    "same_output",
    "stuck",
    "slow",
    "drift",
    "repeated_write",
    "bad_argument",
    "below_peers",
    "unknown_tool",
    "confused_tools",
    "loop",
    "wasted_retries",
    "large_output",
    "empty_output",
    "cacheable",
    "unused_tool",
    "large_definition",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
