"""A typed duration is read as it was meant, or refused."""

from datetime import timedelta

import pytest

from tooltrace._config.times import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        (".5s", 0.5),
        ("0.01m", 0.6),
        ("30min", 1800),
        ("1h30m", 5400),
        ("1H30M", 5400),
        ("1 hour, 30 minutes", 5400),
        ("1 hour and 30 mins", 5400),
        (" 7\u00a0Days ", 7 * 86_400),
        ("７ｄ", 7 * 86_400),
        ("2w", 14 * 86_400),
        ("0s", 0),
    ],
)
def test_a_duration_is_read(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


def test_one_too_long_to_hold_is_the_longest():
    assert parse_duration("9" * 400 + "d") == timedelta.max


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("6M", "minutes or months"),
        ("6 months", "vary in length"),
        ("1y", "vary in length"),
        *(
            (text, "must be a duration")
            for text in ("", "30", "1:30", "1h30", "1,5h", "-5m", "1m 2d", "1h1h", "6mm", "1e3s")
        ),
    ],
)
def test_anything_else_is_refused(text, says):
    with pytest.raises(ValueError, match=says):
        parse_duration(text)
