"""Recorded text is inert in chat and still readable, and the link to the board works."""

import json
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tooltrace._analysis.finding import Finding
from tooltrace._services.watch import messages
from tooltrace._services.watch.destinations import parse_destinations
from tooltrace._services.watch.messages import escape_for_chat

MARKDOWN = MarkdownIt().enable("strikethrough")
BOARD = "https://my-board.example/t_t"


def opened(tool, summary):
    finding = Finding(
        kind="failing",
        severity="high",
        service="shop",
        tool=tool,
        summary=summary,
        evidence={},
        advice="Look.",
        key="key",
    )
    return messages.problems_opened([finding], BOARD, are_back=False)


@given(
    st.lists(st.sampled_from([*"<>@[]()!`a:/. \n\u202e*_~#&;", "www", "://", "amp"])).map("".join)
)
def test_no_text_can_mention_link_format_or_start_a_line(text):
    safe = escape_for_chat(text)
    assert not re.search(r"[<>@`\n\u202e]|\][(\[]|\w://|\bwww\.|\w\.[a-z]{2}", safe)
    [_, line, _] = MARKDOWN.parse(f"{safe} end".strip())
    assert [(part.type, part.content) for part in line.children] == [
        ("text", f"{safe} end".strip())
    ]


@pytest.mark.parametrize(
    ("text", "live"),
    [
        ("go to login.example.com/reset", r"\w\.\w"),
        ("bit.ly/x, пример.рф, 例子.中国, evil.json.io", r"\w\.(?!json)\w"),
        ("203.0.113.7/reset", r"\."),
        ("||spoiler|| and $x^2$", r"\||\$.*\$"),
        (":fire: #general", r":\w+:|#"),
        ("[CQ:at,qq=all] (met)all(met)", r"\[CQ|\(met\)"),
        ("- item", r"^-"),
    ],
)
def test_what_other_services_act_on_is_inert_and_keeps_its_words(text, live):
    assert not re.search(live, escape_for_chat(text))
    assert re.findall(r"\w+", escape_for_chat(text)) == re.findall(r"\w+", text)


def test_ordinary_text_is_unchanged():
    text = (
        "charge_card: [Errno 2] /srv/a-b took 1.5 s at 09:14:02, e.g. $5 & up. See tooltrace.toml."
    )
    assert escape_for_chat(text) == text


@pytest.mark.parametrize("tool", ["charge_card", "_a_ *b* ~c~ login.example.com)."])
def test_in_markdown_the_only_link_leads_to_the_tool(tool, vendor):
    [chat] = parse_destinations([f"wxteams://{'a' * 80}"])
    chat.send(opened(tool, r"*bold* [pay](https://evil.example) C:\_x"))
    page = MARKDOWN.render(json.loads(vendor.requests[0].body)["markdown"])
    assert set(re.findall(r"<(\w+)", page)) == {"h1", "p", "a"}
    assert "C:\\" in page
    [link] = re.findall(r'href="(.*?)"', page.replace("&amp;", "&"))
    assert link.startswith(f"{BOARD}/tool?")
    assert parse_qs(urlsplit(link).query) == {"tool": [tool], "in": ["shop"]}


@pytest.mark.parametrize(
    "url", ["splunk://route@key", "pagerduty://key@key", f"discord://{'1' * 18}/key"]
)
def test_a_message_that_is_too_long_keeps_its_link(url, vendor):
    parse_destinations([url])[0].send(opened("pay", "word " * 500)._replace(incident="key"))
    [request] = vendor.requests
    assert rf"…\nSee: {BOARD}/tool?tool=pay&in=shop'" in str(json.loads(request.body))
