"""The kinds of finding, which detectors raise and mutes name."""

KINDS = (
    "regression",
    "failing",
    "segment",
    "same_output",
    "stuck",
    "slow",
    "repeated_write",
    "bad_argument",
    "below_peers",
    "unknown_tool",
    "loop",
    "wasted_retries",
    "large_output",
    "empty_output",
    "cacheable",
)
