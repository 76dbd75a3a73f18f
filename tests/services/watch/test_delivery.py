"""The command, and what reaches a webhook and services behind Apprise, all on loopback."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.processes import free_port, run_cli, running, wait_for
from support.stores import fill_store
from support.traffic import calls
from tooltrace._errors import InputError
from tooltrace._services.watch.destinations import DeliveryError, parse_destinations
from tooltrace._services.watch.messages import Message, inert

LOUD = "<!channel> @everyone [pay](https://evil.example) 网关异常\nFix: \x1b[2J"
MESSAGE = Message("opened", "title", "body")


def broken(tool="pay"):
    return calls(tool, 20, outcome="error", error_message=LOUD)


def test_a_webhook_mattermost_and_gotify_each_hear_once_and_text_stays_text(store, make_hook):
    fill_store(store, broken("@here"))
    web, mattermost, gotify = make_hook(), make_hook(), make_hook()
    urls = f"{web.url} mmost://{mattermost.host}/s3cret\ngotify://{gotify.host}/s3cret"
    runs = [run_cli("watch", "--once", env={"TOOLTRACE_NOTIFY": urls}) for _ in range(2)]
    [posted], [chat], [pushed] = web.requests, mattermost.requests, gotify.requests
    assert chat.path == "/hooks/s3cret"
    assert pushed.headers["X-Gotify-Key"] == "s3cret"
    for text in (posted.body["text"], chat.body["text"], pushed.body["message"]):
        assert "网关异常" in text
        assert not re.search(r"[<@\x1b]|\]\(|s://", text)
        assert text.count("\nFix:") == 1
    assert "Told destination 2 (Mattermost)" in runs[0].stderr
    assert "s3cret" not in runs[0].stdout + runs[0].stderr
    assert runs[1].stdout + runs[1].stderr == ""


def test_a_test_message_shows_which_destination_fails_without_its_secret(hook, make_hook):
    refusing = make_hook()
    refusing.status = 403
    urls = (
        f"http://me:p%40ss@{hook.host}/s3cret",
        refusing.url,
        f"mmost://{refusing.host}/s3cret",
        f"http://127.0.0.1:{free_port()}/s3cret",
    )
    done = run_cli("watch", "--test", *(f"--notify={url}" for url in urls), expect=1)
    assert hook.requests[0].headers["Authorization"] == "Basic bWU6cEBzcw=="
    sent, forbidden, chat, closed = done.stderr.splitlines()
    assert ("Sent" in sent, "403" in forbidden, "Mattermost" in chat) == (True, True, True)
    assert "refused" in closed
    assert "s3cret" not in done.stdout + done.stderr


def test_it_keeps_watching_and_stops_cleanly(store, hook):
    fill_store(store, broken())
    command = (sys.executable, "-m", "tooltrace", "watch", "--every", "0.2s", "--notify", hook.url)
    with running(*command, stderr=subprocess.DEVNULL) as watcher:
        wait_for(lambda: hook.requests)
        fill_store(store, broken("refund"))
        wait_for(lambda: hook.requests[1:])
    assert watcher.returncode == 0
    assert [body["finding"]["tool"] for body in hook.bodies] == ["pay", "refund"]


def test_with_no_destination_it_prints(store):
    assert "there is no store" in run_cli("watch", "--once", expect=2).stderr
    fill_store(store, broken())
    assert "HIGH: failing in pay (shop)" in run_cli("watch", "--once").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--every", "soon"], "--every must be"),
        (["--board-url", "http://me:s3cret@127.0.0.1"], "--board-url must be"),
        (["http://127.0.0.1/s3cret"], "put --notify before"),
        (["--test"], "somewhere to send"),
    ],
)
def test_a_mistake_is_one_line_with_no_secret(arguments, cause):
    [line] = run_cli("watch", *arguments, expect=2).stderr.splitlines()
    assert cause in line
    assert "s3cret" not in line


@pytest.mark.parametrize(
    "url", ["s3cret", "", "nosuch://s3cret", "http://", "http://127.0.0.1:s3cret", "http://[s3cret"]
)
def test_a_bad_address_is_refused_without_being_shown(url, caplog):
    with pytest.raises(InputError, match="destination 1") as refusal:
        parse_destinations([url])
    assert "s3cret" not in str(refusal.value) + caplog.text


def test_a_redirect_is_no_delivery(hook):
    hook.status = 302
    with pytest.raises(DeliveryError, match="302"):
        parse_destinations([hook.url])[0].send(MESSAGE)


def test_pagerduty_is_asked_to_close_incidents_and_not_to_open_more():
    """Nothing is sent: its address cannot be set."""
    [pager] = parse_destinations(["pagerduty://dummy@dummy"])

    def asked(event, *incidents):
        message = MESSAGE._replace(event=event, incidents=incidents)
        return [(service.action, service.dedup) for service in pager.services_for(message)]

    assert asked("opened", "a") == [("trigger", "a")]
    assert asked("resolved", "a", "b") == [("resolve", "a"), ("resolve", "b")]
    assert asked("resolved") == []


@given(st.lists(st.sampled_from([*"<>@[]()!`a:/. \n\u202e", "www", "://"])).map("".join))
def test_no_text_can_mention_link_or_start_a_line(text):
    assert not re.search(r"[<>@`\n\u202e]|\][(\[]|\w://|\bwww\.", inert(text))
