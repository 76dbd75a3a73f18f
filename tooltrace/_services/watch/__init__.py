"""`tooltrace watch`: sends a message when a problem opens, and another when it ends.

A problem is an ongoing finding, followed over time. At each check, `evaluation.py` computes the
findings, `problems.py` updates each destination's `WatchState` from them, and `watcher.py` sends
the messages that are due.
"""
