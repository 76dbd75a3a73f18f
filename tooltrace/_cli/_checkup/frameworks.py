"""Reports which frameworks are installed, and whether their versions are covered."""

import re
import sys
from collections.abc import Iterator

from tooltrace._cli._checkup.line import Line, join_names
from tooltrace._config import ResolvedSettings
from tooltrace.integrations._frameworks import FRAMEWORKS, Framework, installed_version
from tooltrace.integrations._hook_check import missing_hooks


def framework_lines(settings: ResolvedSettings) -> Iterator[Line]:
    """Yield each installed framework's version and coverage, and then name those not installed."""
    yield Line(f"In {sys.executable}:")
    absent = []
    for name, distribution in dict.fromkeys((row.name, row.distribution) for row in FRAMEWORKS):
        installed = installed_version(distribution)
        subject = f"{name:<18} {distribution} {installed}"
        if installed is None:
            absent.append(distribution)
        elif name in settings.skip_integrations:
            yield Line(f"{subject}, left alone by skip_integrations")
        else:
            parts = [f for f in FRAMEWORKS if (f.name, f.distribution) == (name, distribution)]
            yield _coverage_line(subject, installed, parts)
    if absent:
        yield Line(f"Not installed: {', '.join(dict.fromkeys(absent))}")


def _coverage_line(subject: str, installed: str, parts: list[Framework]) -> Line:
    """Say whether a version is covered. A newer one is a warning only if it lacks a hook."""
    oldest, newest = map(_version_numbers, parts[0].tested)
    numbers, tested = _version_numbers(installed), f"the tested {parts[0].tested_range()}"
    if numbers[: len(oldest)] < oldest:
        return Line(f"{subject} is older than {tested}, so calls may be missed", "warning")
    if numbers[: len(newest)] <= newest:
        return Line(f"{subject}, covered")
    newer, missing = f"{subject} is newer than {tested}", missing_hooks(parts)
    if missing is None:
        return Line(f"{newer}. It could not be imported here, so its hooks were not checked")
    if missing:
        return Line(f"{newer} and lacks {join_names(missing)}, so calls may be missed", "warning")
    return Line(f"{newer}, and has every function that tooltrace hooks")


def _version_numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)))
