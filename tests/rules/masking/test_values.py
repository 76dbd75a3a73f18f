"""Arguments and results become bounded, masked text, and the host's objects are left alone."""

import collections
import dataclasses
import datetime
import enum
import io
import json
import math
import random
import re
import sys
import threading
import uuid
from collections.abc import Mapping
from decimal import Decimal
from itertools import accumulate
from pathlib import PurePosixPath

import msgspec
import numpy as np
import pandas as pd
import pydantic
import pytest

from tooltrace._config.file import NO_RULES
from tooltrace._rules.masking import (
    Hasher,
    Masker,
    Redactor,
    capture_arguments,
    read_output,
    result_text,
)
from tooltrace._rules.masking.arguments import capture_attribute
from tooltrace._rules.outcomes import SUCCESS
from tooltrace._rules.records import assess

MASK = "[REDACTED]"
SECRET = "Zq8Xv3" + "Kd9Wm2"
HASHER = Hasher(b"key")
SECRET_NAMES = ["password", "api_key", "Authorization", "accessToken", "密码", "X-API-Key", "token"]
SECRET_NAMES += ["DB_PASS", "client_secret", "privateKey", "password2", "cookie", "数据库密码"]
PLAIN_NAMES = [
    "max_tokens",
    "page_token",
    "nextPageToken",
    "author",
    "keyword",
    "auth_types",
    "key",
]
PLAIN_NAMES += ["secretary", "password_policy", "api_key_id", "boarding_pass", "primary_key"]


Output = collections.namedtuple("Output", "chars tokens preview hash")


def capture_output(value, redactor, hasher, known=()):
    masker = Masker(redactor, hasher, with_content=True)
    masker.learn(known)
    made = assess(SUCCESS, value, NO_RULES, masker)
    return Output(made.output_chars, made.output_tokens, made.output_preview, made.output_hash)


def twice(capture, value, rules, *known):
    """Keys are learnt on first sight, so the second call may take a quicker path."""
    redactor = Redactor(rules)
    first = capture(value, redactor, HASHER, *known)
    assert capture(value, redactor, HASHER, *known) == first
    return first


def arguments(value, rules=()):
    captured = twice(capture_arguments, value, rules)
    assert len(captured.json) <= 2_000
    assert type(msgspec.json.decode(captured.json.encode())) is dict
    return captured


def output(value, known=(), rules=()):
    captured = twice(capture_output, value, rules, known)
    assert len(captured.preview) <= 500
    captured.preview.encode()
    measured = read_output(value)
    assert (measured.chars, measured.tokens) == (captured.chars, captured.tokens)
    return captured


def recorded(value, rules=()):
    return json.loads(arguments(value, rules).json)


@dataclasses.dataclass(slots=True)
class Login:
    user: str
    password: str


class LoginModel(pydantic.BaseModel):
    user: str
    password: str


class LoginStruct(msgspec.Struct):
    user: str
    password: str


LoginTuple = collections.namedtuple("LoginTuple", "user password")
Colour = enum.Enum("Colour", {"RED": "red"})


def test_plain_arguments_are_complete_and_readable():
    captured = arguments({"city": "北京", "days": 3, "near": [1.5, None, {"a": True}]})
    assert captured.json == '{"city":"北京","days":3,"near":[1.5,null,{"a":true}]}'
    assert captured.complete
    assert re.fullmatch("[0-9a-f]{16}", captured.hash)


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_a_secret_name_is_masked_at_any_depth(name):
    assert recorded({name: SECRET}) == {name: MASK}
    nested = {"a": [{"b": {name: SECRET, "c": 1}}]}
    assert recorded(nested) == {"a": [{"b": {name: MASK, "c": 1}}]}
    assert json.loads(output(nested).preview) == recorded(nested)
    assert not arguments(nested).complete


@pytest.mark.parametrize("name", PLAIN_NAMES)
def test_a_name_that_only_resembles_a_secret_is_kept(name):
    assert recorded({name: SECRET}) == {name: SECRET}


def test_a_missing_secret_shows_as_missing():
    assert arguments({"password": "", "token": None, "auth": False}).complete


@pytest.mark.parametrize(
    "value",
    [
        Login("ann", SECRET),
        LoginModel(user="ann", password=SECRET),
        LoginStruct("ann", SECRET),
        LoginTuple("ann", SECRET),
        collections.OrderedDict(user="ann", password=SECRET),
        ["ann", pydantic.SecretStr(SECRET)],
        [("User", "ann"), ("Authorization", SECRET)],
        ["login", "ann", "--password", SECRET],
        {"user": "ann", "name": "DB_PASSWORD", "value": SECRET},
        {"user": "ann", b"password": SECRET},
        {"ann": 1, "sk-" + SECRET * 2: 2},
        json.dumps({"user": "ann", "password": SECRET}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_secrets_are_masked_in_every_kind_of_structure(value):
    for text in (arguments({"v": value}).json, output(value).preview):
        assert "ann" in text
        assert MASK in text
        assert "Zq" not in text


def test_masked_keys_stay_apart():
    assert list(recorded({"a@example.com": 1, "b@example.com": 2}).values()) == [1, 2]


def test_a_secret_argument_is_masked_wherever_the_call_repeats_it():
    password = 'Zq "8" é/x'
    captured = arguments({"note": f"try {password}", "password": password, "pin": 482913})
    assert json.loads(captured.json)["note"] == f"try {MASK}"
    for echo in (password, json.dumps(password), "Zq%20%228%22%20%C3%A9%2Fx", "482913"):
        assert (
            Redactor().text(f"bad {echo}", 99, captured.secrets).replace('"', "") == f"bad {MASK}"
        )
    assert json.loads(output({password: 482913}, captured.secrets).preview) == {MASK: MASK}


def test_remembered_secrets_are_few_and_not_trivial():
    assert arguments({"password": "a"}).secrets == ()
    assert len(arguments({"secrets": [f"value{n}" for n in range(999)]}).secrets) == 32
    assert recorded({"password": "password"}) == {"password": MASK}


def test_users_rules_reach_keys_strings_and_numbers():
    rules = ("iban", re.compile(r"^\d{16}$"))
    value = {"payeeIBAN": "DE1", "a": "1" * 16, "b": int("2" * 16), "c": 3}
    assert recorded(value, rules) == {"payeeIBAN": MASK, "a": MASK, "b": MASK, "c": 3}
    assert recorded({"note": "iban=DE1"}, ("iban",)) == {"note": f"iban={MASK}"}


@pytest.mark.parametrize(
    "huge",
    ["x" * 3_000_000, "\0" * 3_000, [1] * 600_000, {str(n): n for n in range(5_000)}],
    ids=["text", "escapes", "list", "dict"],
)
def test_one_huge_value_does_not_push_out_the_small_ones(huge):
    value = {"a": 1, "huge": huge, "path": "notes.txt", "options": {"tags": ["x"]}}
    kept = recorded(value)
    assert len(json.dumps(kept.pop("huge"))) > 200
    assert kept == {"a": 1, "path": "notes.txt", "options": {"tags": ["x"]}}
    assert output(value).preview == json.dumps(value)[:499] + "…"
    assert not arguments(value).complete


def test_arguments_are_complete_right_up_to_the_limit():
    assert arguments({"a": "x" * 1_992}).complete
    assert not arguments({"a": "x" * 1_993}).complete


def test_values_with_a_standard_json_form_are_complete():
    value = [datetime.date(2024, 1, 2), uuid.UUID(int=1), Decimal("1.5"), PurePosixPath("/a")]
    value += [Colour.RED, np.int64(4), {2, 1}]
    expected = ["2024-01-02", str(uuid.UUID(int=1)), "1.5", "/a", "red", 4, [1, 2]]
    assert recorded({"v": value}) == {"v": expected}
    assert arguments({"v": value}).complete


def test_the_hash_ignores_key_order_and_depends_on_the_key():
    one, other = {"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}
    assert arguments(one).hash == arguments(other).hash
    assert arguments({"a": 1, "b": 2}).hash == arguments({"b": 2, "a": 1}).hash
    assert capture_arguments(one, Redactor(), Hasher(b"k" * 999)).hash != arguments(one).hash


def test_values_that_are_recorded_alike_hash_differently():
    values = [None, float("nan"), float("inf"), "NaN", b"a", b"b", "<1 bytes>", "\ud800", "?"]
    values += [{1: 0}, {"1": 0}, 10**700, 10**700 + 1, {"password": "a"}, {"password": "b"}]
    values += ["x" * 5_000 + end + "x" * 5_000 for end in "ab"]
    values += [datetime.date(2024, 1, 2), "2024-01-02"]
    hashes = {arguments({"v": value}).hash for value in values}
    assert len(hashes - {None}) == len(values)


@pytest.mark.parametrize("value", [object(), "x" * 1_000_001, "北" * 400_000], ids=type)
def test_opaque_or_oversized_arguments_have_no_hash(value):
    assert arguments({"v": value}).hash is None


def test_a_long_output_is_hashed_by_length_head_and_tail():
    body = "x" * 5_000
    texts = [body, body + "x", "a" + body[1:], body[1:] + "a"]
    assert len({output(text).hash for text in texts}) == 4
    assert output(object()).hash is None


@pytest.mark.parametrize("empty", [None, "", [], {}, (), b""], ids=repr)
def test_empty_output_has_no_characters(empty):
    assert output(empty).chars == 0


@pytest.mark.parametrize("score", [0.5, 1e-7, float("nan")])
def test_a_large_structure_is_measured_exactly(score):
    rows = [{"id": n, "city": "北京", "score": score, "token": "abc"} for n in range(3_000)]
    assert output(rows).chars == len(json.dumps(rows, ensure_ascii=False))
    assert output(rows).preview.startswith('[{"id": 0, "city": "北京"')
    logins = [Login("ann", SECRET)] * 3_000
    assert result_text(logins) == json.dumps([dataclasses.asdict(row) for row in logins])


def cyclic():
    value = {"a": []}
    value["a"] += [value, value]
    return value


def nested(times, wrap):
    value = "leaf"
    for _ in range(times):
        value = wrap(value)
    return value


AWKWARD = {
    "cyclic": cyclic,
    "deep": lambda: nested(2_000, lambda inner: {"a": [inner]}),
    "exponential": lambda: nested(60, lambda inner: [inner] * 9),
    "exponential dicts": lambda: nested(60, lambda inner: {"a": inner, "b": inner}),
    "a long chain of shared parts": lambda: list(accumulate(range(990), lambda a, _: [a])),
    "50 MB": lambda: "word " * 10_000_000,
    "one text many times": lambda: ["x" * 1_000_000] * 100_000,
    "one key many times": lambda: [{"k" * 1_000_000: 1}] * 100_000,
    "bytes": lambda: [b"\xff" * 2_000_000, bytearray(3), memoryview(b"a")],
    "nan": lambda: float("nan"),
    "huge integer": lambda: 1 << 10_000_000,
    "surrogate": lambda: {"\ud800": "\udfff"},
    "odd keys": lambda: {1: 1, "1": 2, None: 3, (1, 2): 4, object(): 5},
    "array": lambda: np.zeros((100, 100)),
    "dataframe": lambda: pd.DataFrame({"password": [SECRET]}),
    "half built": lambda: Login.__new__(Login),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_value_gives_a_bounded_incomplete_record(name):
    value, redactor = AWKWARD[name](), Redactor()
    captured = arguments({"v": value, "n": 1})
    assert json.loads(captured.json)["n"] == 1
    assert not captured.complete
    result = capture_output(value, redactor, HASHER)
    assert result.chars > 0
    assert 0 < len(result.preview.encode().decode()) <= 500
    assert len(capture_attribute("v", value, redactor)) <= 500


def test_nothing_is_consumed_and_none_of_the_hosts_code_runs():
    ran = []

    def spy(*args):
        ran.append(args[1:])
        raise RuntimeError

    hooks = ["__repr__", "__str__", "__iter__", "__len__", "__getitem__", "__getattr__", "items"]
    spies = dict.fromkeys(hooks, spy) | {"__class__": property(spy)}
    values = [type("Spy", (base,), spies)() for base in (object, dict, list, str, Mapping)]
    iterator, generator, file = iter([1]), (n for n in [1]), io.StringIO("a")
    values += [iterator, generator, file]
    for value in (values, [*range(300), *values], *values):
        arguments({"v": value})
        output(value)
    assert ran == []
    assert (next(iterator), next(generator), file.read()) == (1, 1, "a")


def test_the_hosts_value_is_not_changed_by_masking():
    value = {"a": [{"password": SECRET}, ["token", SECRET]]}
    arguments(value)
    output(value)
    assert value == {"a": [{"password": SECRET}, ["token", SECRET]]}


def test_a_dict_that_another_thread_is_changing_is_recorded():
    shared, stop, redactor = {str(n): [n] for n in range(300)}, threading.Event(), Redactor()

    def change():
        while not stop.is_set():
            shared["extra"] = shared.pop("0")
            shared["0"] = shared.pop("extra")

    thread, interval = threading.Thread(target=change), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        for _ in range(50):
            assert json.loads(capture_arguments({"v": shared}, redactor, HASHER).json)["v"]["1"]
            assert capture_output(shared, redactor, HASHER).chars > 3_000
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


CHARACTERS = 'abcXY 019_-:,"\\\n\t\x00\x7f\u2028é北😀\ud800'
SCALARS = [None, True, False, 0, -7, 2**70, 0.0, -0.0, 0.1, 1e-7, 1e16, 5e-324, math.inf, math.nan]


def any_text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.randrange(12))) * rng.choice([1, 1, 1, 20, 200])


def any_json(rng, depth=3):
    """Return a random value of JSON's types, many times faster than Hypothesis builds one."""
    kind, size = rng.randrange(4 if depth else 2), rng.randrange(4)
    if kind < 2:
        return any_text(rng) if kind else rng.choice(SCALARS)
    items = [any_json(rng, depth - 1) for _ in range(size)]
    return items if kind == 2 else {any_text(rng): item for item in items}


def test_any_json_value_is_bounded_measured_exactly_and_complete_only_if_unchanged():
    rng = random.Random(1)
    for _ in range(300):
        value = {any_text(rng): any_json(rng) for _ in range(rng.randint(1, 3))}
        captured = arguments(value)
        assert captured.complete == (json.loads(captured.json) == value)
        result = output(value)
        assert result.chars == len(json.dumps(value, ensure_ascii=False))
        if not result.preview.endswith("…"):
            json.loads(result.preview)


@pytest.mark.parametrize("has_secret", [False, True])
def test_a_preview_is_the_start_of_the_text_with_or_without_a_secret_in_it(has_secret):
    rng, compared = random.Random(2), 0
    for _ in range(300):
        rows = [{key: any_json(rng, 2) for key in "ab"} for _ in range(rng.randint(1, 3))]
        text = json.dumps([{"password": MASK}] * has_secret + rows, ensure_ascii=False)
        if not any(word in text for word in ("NaN", "Infinity", "\ud800")):
            compared += 1
            preview = output([{"password": SECRET}] * has_secret + rows).preview
            assert preview == (text if len(text) <= 500 else text[:499] + "…")
    assert compared > 75


@pytest.mark.parametrize(
    "last",
    [
        {"token": None},
        {"password": SECRET},
        {"note": f'login:\n\tpassword\t= "{SECRET}"'},
        {"body": json.dumps({"api_key": SECRET})},
        {"log": "\x1b[1mpassword\x1b[0m=" + SECRET},
        {"url": f"postgres://ann:{SECRET}@db/shop"},
        {"zq@example.com": "x" * 5_000},
    ],
    ids=str,
)
def test_wherever_a_preview_is_cut_it_holds_no_secret_and_masks_to_itself(last):
    for length in range(400, 510):
        preview = output(["x" * length, last]).preview
        assert "zq" not in preview.lower()
        assert Redactor().text(preview, 500) == preview


def test_a_secret_planted_at_any_position_and_depth_is_never_recorded():
    rng = random.Random(4)

    def filler():
        return rng.choice([1, "a " * rng.randrange(900), [0] * rng.randrange(400), {"k": '"\n'}])

    for _ in range(150):
        padding = "word " * rng.randrange(450)
        value = rng.choice(
            [
                {rng.choice(SECRET_NAMES): SECRET},
                {"echo": padding + SECRET, "password": SECRET},
                padding + "ghp_" + SECRET * 3,
                padding + json.dumps({"password": SECRET}),
                {padding + "zq@example.com": 1},
                Login("ann", SECRET),
            ]
        )
        for _ in range(rng.choice([0, 1, 3, 8, 70])):
            items = [filler() for _ in range(rng.randrange(3))]
            items.insert(rng.randint(0, len(items)), value)
            value = rng.choice([items, {f"k{n}": item for n, item in enumerate(items)}])
        assert "zq" not in (arguments({"v": value}).json + output(value).preview).lower()
