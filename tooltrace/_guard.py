"""What happens when tooltrace itself fails inside a host program: one warning, and no more."""

import logging

_MAX_WARNINGS = 200
_logger = logging.getLogger("tooltrace")
_warned: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    """Log `message` the first time that `topic` comes up."""
    if topic not in _warned and len(_warned) < _MAX_WARNINGS:
        _warned.add(topic)
        _logger.warning("tooltrace: %s", message)


def report_internal(error: Exception) -> None:
    """Report a swallowed fault of ours by class and place alone: its text may hold a secret."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    where = f"{trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace else "unknown"
    warn_once(where, f"internal error, the tool is unaffected: {type(error).__name__} at {where}")
