"""The detectors, which raise findings, and the statistical methods that they share.

A detector is a module with `find(context)`, and its thresholds are the constants at its top.
`segments` has `find_splits` instead. `findings.py` runs them all. These modules serve them:

- `context` holds the scope's figures, the significance level and the shared queries.
- `timeline` reads a tool's calls in buckets of time, and `tails` reads its latest one by one.
- `change_points` and `episodes` find when a tool got worse, and `attribution` what changed then.
- `stratified` compares one release or host with the others.
- `causes` and `failing_arguments` describe failures.
- `recovery` decides whether a problem has ended.

Many functions take two SQL conditions: `among` picks the calls that count, and `hit` picks those of
them that show the problem.
"""
