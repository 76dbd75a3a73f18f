"""Times capturing content, and shows that masking takes linear time on hostile text.

Run with `python benchmarks/redaction.py`.
"""

import json
import time
from functools import partial
from pydoc_data.topics import topics
from timeit import Timer

from tooltrace._rules.masking import Hasher, Redactor, capture_arguments, read_output

REDACTOR, HASHER = Redactor(), Hasher(b"benchmark")
PROSE = (topics["execmodel"] * 20)[:100_000]
SMALL = {"city": "Beijing", "days": 3, "units": "metric"}
ROWS = [{"id": n, "title": f"Result number {n}", "score": 0.5} for n in range(2_000)]
MANY_ROWS = [dict(row) for row in ROWS * 500]


def capture_output(result, redactor, hasher):
    output = read_output(result, redactor)
    return output.preview(redactor), hasher.digest(output.identity)


CASES = [
    ("arguments: small flat dict", capture_arguments, SMALL),
    ("arguments: nested", capture_arguments, {"query": "shoes", "filter": {"sizes": [41, 42]}}),
    ("arguments: with a password", capture_arguments, {"user": "ann", "password": "hunter22"}),
    ("arguments: 100 KB of text", capture_arguments, {"path": "notes.txt", "text": PROSE}),
    ("arguments: 50 MB of text", capture_arguments, {"text": PROSE * 500}),
    ("arguments: 1,000,000 rows", capture_arguments, {"rows": MANY_ROWS}),
    ("output: short text", capture_output, "Sunny, 21 degrees in Beijing"),
    ("output: small dict", capture_output, SMALL),
    ("output: 100 KB of text", capture_output, PROSE),
    ("output: text with an address", capture_output, "Sent to ann@example.com at noon"),
    ("output: 2,000 rows", capture_output, ROWS),
    ("output: 1,000,000 rows", capture_output, MANY_ROWS),
]
# Each is repeated to fill the text, behind a line that makes every search run.
HOSTILE = [
    *("a", "a.", "a@", "@a.", " ", "\\", '"', "[", "密码", "-u a:", "://a:", "eyJ"),
    *("sk-", "sk-a-b ", "://a:b/", "token:\n a\n", "<token>a", "token=''"),
    *("password", "password=", "password: ", 'password="', "password=a,", "password: |\n "),
    *('"token":[', "<password>", "password is ", "Bearer ", "--token ", "token: a ", "?key="),
    *("\x1b[m", "mysql', '-", "a:@tcp(", "?code=abcd", "form-data; name=a ", "' code=a"),
    *(
        "4",
        "4242 ",
        "+1 ",
        "+1",
        "DE89 ",
        "DE89",
        "card={",
        "card=[1",
        "phone: 1 ",
        "手机1",
        "a%40",
        "://a:@",
    ),
    "-----BEGIN " + "PRIVATE KEY-----",
]
TRIGGER = "curl -u secret @ :// eyJ_xxxxxxxxxxxxxxxx card +12345678901\n"


def best_microseconds(call):
    timer = Timer(call, timer=time.thread_time)
    number = max(1, int(0.005 / max(timer.timeit(3) / 3, 1e-6)))
    return min(timer.repeat(repeat=25 if number > 1 else 3, number=number)) / number * 1e6


def main():
    yardstick = best_microseconds(partial(json.dumps, SMALL))
    print(f"{'json.dumps of the small dict':32}{yardstick:12.1f} µs")
    for name, capture, value in CASES:
        print(f"{name:32}{best_microseconds(partial(capture, value, REDACTOR, HASHER)):12.1f} µs")
    print("\nHostile text, µs per 1,000 characters at 2,000 and at 200,000 characters")
    for unit in HOSTILE:
        costs = []
        for size in (2_000, 200_000):
            text = TRIGGER + unit * (size // len(unit))
            costs.append(best_microseconds(partial(REDACTOR.text, text, size)) / size * 1000)
        print(f"{unit!r:32}{costs[0]:8.0f}{costs[1]:8.0f}")


if __name__ == "__main__":
    main()
