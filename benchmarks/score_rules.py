"""Scores the outcome rules on recorded tool calls and on real files, from the text alone.

    python benchmarks/score_rules.py RECORDING.jsonl... [--files FOLDER]...

A recording has one JSON object a line, with `output` and `failed` (true, false or null). Source
files, diffs and logs are fed in as successful results. Exits 1 when a bar is missed.
"""

import argparse
import difflib
import json
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tooltrace._model.record import FAILURES, Outcome
from tooltrace._rules.outcomes import Verdict, judge_result

MIN_FOUND = 0.95
MAX_FALSE_ALARMS = 0.005
MAX_FALSE_ALARMS_ON_FILES = 0.002
FILES_PER_KIND = 2500
SUFFIXES = {
    "source": {".py", ".pyi", ".c", ".h", ".js", ".ts", ".go", ".rs", ".sh", ".json", ".yaml"},
    "document": {".md", ".rst", ".txt"},
    "diff": {".diff", ".patch"},
    "log": {".log"},
}
EXCERPT_LINES = 40


class Score(NamedTuple):
    found_enough: bool
    alarms: int
    successes: int


def plainly_failed(output: str) -> bool:
    """A model-written label, which shares no code with the rules and is far narrower than they are.

    The whole result is JSON that declares an error, or its first line does so in a fixed form,
    or its first or last line gives a non-zero exit code.
    """
    try:
        value = json.loads(output)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return (
            value.get("status") == "error"
            or value.get("success") is False
            or (isinstance(value.get("error"), str) and value["error"] != "" and len(value) <= 2)
        )
    lines = output.strip().splitlines() or [""]
    declaration = r"(Error|ERROR|错误)[:：]|[A-Z]\w+Error: |Traceback \(most|Tool call timed out\.$"
    exit_code = r"(?i)\[?(command finished with )?exit code:? [1-9]\d*\]?"
    return bool(
        re.match(declaration, lines[0])
        or re.fullmatch(exit_code, lines[0])
        or re.fullmatch(exit_code, lines[-1])
    )


def score_recording(path: Path) -> Score:
    counts: Counter[str] = Counter()
    listed: dict[str, Counter[str]] = {
        heading: Counter()
        for heading in (
            "missed",
            "false alarms",
            "unflagged, but plainly failures (model-labelled)",
            "unflagged and plainly failures, but missed (model-labelled)",
        )
    }
    missed, alarms, plain, plain_missed = listed.values()
    with path.open(encoding="utf-8-sig") as lines:
        calls = [json.loads(line) for line in lines if line.strip()]
    for call in calls:
        output = call["output"]
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        verdict = judge_result(output)
        fired = verdict.outcome is not Outcome.OK
        counts["against"] += verdict.outcome in FAILURES
        if call.get("failed"):
            counts["flagged"] += 1
            missed[entry(verdict, text)] += not fired
            if not plainly_failed(text):
                counts["unprefixed"] += 1
                counts["unprefixed found"] += fired
        elif plainly_failed(text):
            (plain if fired else plain_missed)[entry(verdict, text)] += 1
        else:
            # A call with no flag at all is taken for a success, which is the stricter reading.
            counts["successes"] += 1
            alarms[entry(verdict, text)] += fired
    found = counts["flagged"] - missed.total()
    print(f"{path.name}: {len(calls)} calls, {counts['against']} against the success rate")
    print(f"  flagged failures found: {share(found, counts['flagged'])}")
    print(f"  of those with no prefix: {share(counts['unprefixed found'], counts['unprefixed'])}")
    print(f"  false alarms: {share(alarms.total(), counts['successes'])}")
    for heading, entries in listed.items():
        show(heading, entries)
    found_enough = bool(calls) and found >= MIN_FOUND * counts["flagged"]
    return Score(found_enough, alarms.total(), counts["successes"])


def score_files(folders: list[Path]) -> bool:
    counts: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    alarms: Counter[str] = Counter()
    for kind, text in successful_results(folders):
        counts[kind] += 1
        if (verdict := judge_result(text)).outcome is not Outcome.OK:
            wrong[kind] += 1
            alarms[f"{kind}: {entry(verdict, text)}"] += 1
    print(f"real files as successful results, false alarms: {share(wrong.total(), counts.total())}")
    for kind, count in sorted(counts.items()):
        print(f"  {kind}: {share(wrong[kind], count)}")
    show("false alarms", alarms)
    return 0 < counts.total() >= wrong.total() / MAX_FALSE_ALARMS_ON_FILES


def successful_results(folders: list[Path]) -> Iterator[tuple[str, str]]:
    """Yield whole files, windows of them as a file viewer gives, and diffs between neighbours."""
    paths = sorted({path for folder in folders for path in folder.rglob("*.*")})
    for kind, suffixes in SUFFIXES.items():
        matching = [path for path in paths if path.suffix in suffixes]
        before: list[str] = []
        for path in matching[:: len(matching) // FILES_PER_KIND + 1]:
            try:
                text = path.read_text(encoding="utf-8", errors="replace")
            except OSError:
                continue
            yield kind, text
            lines = text.splitlines(keepends=True)
            starts = range(EXCERPT_LINES, len(lines), EXCERPT_LINES)
            for start in starts[:500] if kind == "log" else starts[len(starts) // 2 :][:1]:
                yield f"{kind} excerpt", "".join(lines[start : start + EXCERPT_LINES])
            if kind == "source":
                yield "generated diff", "".join(difflib.unified_diff(before, lines[:100], "a", "b"))
                before = lines[:100]


def entry(verdict: Verdict, text: str) -> str:
    return f"{verdict.rule or 'no rule'}: {text[:90]!r}"


def share(part: int, whole: int) -> str:
    return f"{part} of {whole}" + (f" ({part / whole:.2%})" if whole else "")


def show(heading: str, entries: Counter[str]) -> None:
    if entries.total():
        print(f"  {heading}, {entries.total()}:")
        for line, count in (+entries).most_common():
            print(f"    {count:4} x {line}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recordings", nargs="*", type=Path, metavar="RECORDING")
    parser.add_argument(
        "--files",
        action="append",
        type=Path,
        metavar="FOLDER",
        help="where to find files; by default the standard library, site-packages and /var/log",
    )
    options = parser.parse_args()
    for path in [*options.recordings, *(options.files or [])]:
        if not path.exists():
            parser.error(f"{path} does not exist")
    default = [sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "/var/log"]
    scores = [score_recording(path) for path in options.recordings]
    alarms, successes = (
        sum(score.alarms for score in scores),
        sum(score.successes for score in scores),
    )
    print(f"all recordings, false alarms: {share(alarms, successes)}")
    bars = {
        f"{MIN_FOUND:.0%} found in each recording": all(score.found_enough for score in scores),
        f"{MAX_FALSE_ALARMS:.1%} false alarms": alarms <= MAX_FALSE_ALARMS * successes,
        f"{MAX_FALSE_ALARMS_ON_FILES:.1%} false alarms on files": score_files(
            options.files or list(map(Path, default))
        ),
    }
    for bar, met in bars.items():
        print(f"{'met' if met else 'MISSED'}: {bar}")
    return 0 if all(bars.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
