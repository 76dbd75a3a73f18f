"""`where` picks calls by a field or an attribute, in every reader."""

import json

import pytest

import tooltrace
from support.traffic import calls
from tooltrace._errors import InputError

ODD = 'a/b~"c" 北京\\'
TRAFFIC = (
    calls("t", 1, release="1.0", host="a", attributes={"tier": "gold", "seats": 3, ODD: ODD})
    + calls("t", 2, release="1.1", host="a", attributes={"tier": "free", "trial": True})
    + calls("t", 4, release="1.1", host="b", attributes={"tier": None, "query": "a=b"})
    + calls("t", 8)
)


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ({"release": "1.1"}, 6),
        ({"release": "1.1", "host": "a"}, 2),
        ({"host": ["a", "b"]}, 7),
        (["host=a", " host = b "], 7),
        ({"tier": "gold"}, 1),
        ({"tier": "null"}, 0),
        ({"seats": 3}, 1),
        (["seats=3"], 1),
        ({"trial": True}, 2),
        (["query=a=b"], 4),
        ({ODD: ODD}, 1),
        ({"release' OR true --": "x"}, 0),
        ({}, 15),
    ],
)
def test_keys_must_all_match_and_a_keys_values_are_alternatives(where, count, reader_of):
    reader = reader_of(TRAFFIC)
    assert len(reader.calls(where=where)) == count
    assert sum(row.calls for row in reader.health(where=where)) == count


@pytest.mark.parametrize(
    "where", [["release"], ["release="], ["=1"], ["host!=a"], {"host": None}, {"host": []}]
)
def test_half_a_condition_is_refused(where):
    with pytest.raises(InputError, match="where"):
        tooltrace.read().calls(where=where)


def test_a_masked_attribute_is_found_by_its_original_value():
    @tooltrace.traced
    def greet():
        return "hello"

    for customer in ("ada@example.com", "bob@example.com"):
        with tooltrace.conversation("c", customer=customer):
            greet()
    [call] = tooltrace.read().calls(where={"customer": "ada@example.com"})
    shown = call.attributes["customer"]
    assert "ada" not in shown
    assert tooltrace.read().calls(where={"customer": shown}) == [call]


def test_the_commands_filter_and_say_why_nothing_matched(reader_of, printed):
    reader_of(TRAFFIC)
    report = json.loads(printed("report", "--json", "--where", "host=b").out)
    assert [row["calls"] for row in report["tools"]] == [4]
    assert "commonest values are: b, a" in printed("calls", "--where", "host=c").out

    assert "an attribute 'hots'" in printed("report", "--where", "hots=a").out
