"""Masking holds for a real traced call, from its arguments to the files of the store."""

import re

import pytest

import tooltrace

SECRET = "Zq8Xv3" + "Kd9Wm2"


def stored(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file()).decode()


def test_a_password_that_a_tool_repeats_never_reaches_the_store(store):
    tooltrace.configure(store=store)

    @tooltrace.traced
    def login(city, password, fail):
        tooltrace.current_call().progress(f"trying {password}")
        tooltrace.current_call().set("tried", password)
        if fail:
            raise ValueError(f"rejected {password}")
        return {"welcome": f"{password} accepted"}

    login("北京", SECRET, fail=False)
    with pytest.raises(ValueError, match=SECRET):
        login("北京", SECRET, fail=True)

    assert SECRET not in stored(store)
    for expected in ("北京", "trying [REDACTED]", "rejected [REDACTED]", "[REDACTED] accepted"):
        assert expected in stored(store)


def test_rules_of_the_process_and_of_the_tool_add_up(store):
    tooltrace.configure(store=store, redact=["iban"])

    @tooltrace.traced(redact=[re.compile(r"EMP-\d+")])
    def pay(iban, note):
        return "paid"

    pay(SECRET, "bonus for EMP-123")

    assert SECRET not in stored(store)
    assert "bonus for [REDACTED]" in stored(store)
