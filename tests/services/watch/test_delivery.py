"""The command, and what reaches a webhook and services behind Apprise, all on loopback."""

import json
import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from support.processes import free_port, run_cli, running, wait_for
from support.stores import fill_store
from support.traffic import calls
from tooltrace._errors import InputError
from tooltrace._services.watch.delivery import DeliveryError
from tooltrace._services.watch.destinations import parse_destinations
from tooltrace._services.watch.messages import Notification

LOUD = "<!channel> @everyone [pay](https://evil.example) 网关异常\nFix: \x1b[2J"
MESSAGE = Notification("opened", "title", "body")


def broken(tool="pay"):
    return calls(tool, 20, outcome="error", error_message=LOUD)


def test_a_webhook_mattermost_and_gotify_each_hear_once_and_text_stays_text(
    store, make_hook, cli, monkeypatch
):
    fill_store(store, broken("@here"))
    web, mattermost, gotify = make_hook(), make_hook(), make_hook()
    urls = f"{web.url} mmost://{mattermost.host}/s3cret\ngotify://{gotify.host}/s3cret"
    monkeypatch.setenv("TOOLTRACE_NOTIFY", urls)
    code, out, err = cli("watch", "--once")
    assert (code, cli("watch", "--once")) == (0, (0, "", ""))
    [posted], [chat], [pushed] = web.requests, mattermost.requests, gotify.requests
    assert chat.path == "/hooks/s3cret"
    assert pushed.headers["X-Gotify-Key"] == "s3cret"
    for text in (posted.body["text"], chat.body["text"], pushed.body["message"]):
        assert "网关异常" in text
        assert not re.search(r"[<@\x1b]|\]\(|s://", text)
        assert text.count("\nFix:") == 1
    assert "Told destination 2 (Mattermost)" in err
    assert "s3cret" not in out + err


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


def test_with_no_destination_it_prints(store, cli):
    code, _, err = cli("watch", "--once")
    assert (code, "there is no store" in err) == (2, True)
    fill_store(store, broken())
    code, out, _ = cli("watch", "--once")
    assert (code, "HIGH: failing in pay (shop)" in out) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--every", "soon"], "--every must be"),
        (["--board-url", "http://me:s3cret@127.0.0.1"], "--board-url must be"),
        (["http://127.0.0.1/s3cret"], "put --notify before"),
        (["--test"], "somewhere to send"),
    ],
)
def test_a_mistake_is_one_line_with_no_secret(arguments, cause, cli):
    code, _, err = cli("watch", *arguments)
    [line] = err.splitlines()
    assert (code, cause in line) == (2, True)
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


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
@pytest.mark.parametrize("url", ["wecombot://s3cret", "json://chat.example/s3cret?redirect=yes"])
def test_a_redirect_is_no_delivery_through_apprise(url, status, vendor):
    vendor.answer = lambda request: (200 if request.url.endswith("/login") else status, b"")
    with pytest.raises(DeliveryError, match=str(status)):
        parse_destinations([url])[0].send(MESSAGE)
    assert len(vendor.requests) == 1


@pytest.mark.parametrize(
    ("reply", "is_accepted"),
    [
        (b'{"errcode": 40008, "errmsg": "bad key s3cret"}', False),
        (b'\xef\xbb\xbf{"errcode": "310000"}', False),
        (b'{"code": 19001}', False),
        (b'{"StatusCode": 9499}', False),
        (b'{"ok": false}', False),
        (b'{"success": false, "code": 200}', False),
        (b'{"status": "error"}', False),
        (b'{"status": 403}', False),
        (b'{"error": {"message": "s3cret"}}', False),
        (b'{"errors": ["s3cret"]}', False),
        (b"Webhook message delivery failed with error: 429", False),
        (b"", True),
        (b"ok", True),
        (b"\xff[1]", True),
        (b'{"errcode": 0, "errmsg": "ok"}', True),
        (b'{"code": 200, "error": null, "errors": []}', True),
        (b'{"code": 1000, "success": true}', True),
        (b'{"code": 1, "msg": "success"}', True),
        (b'{"error": {"code": "SUCCESS"}}', True),
        (b'{"code": "a1b2", "status": "queued"}', True),
    ],
)
def test_a_reply_with_the_status_200_is_read(reply, is_accepted, hook, vendor, send_test):
    hook.reply, vendor.answer = reply, lambda _: (200, reply)
    for url in (hook.url, "dingtalk://s3cret", "wecombot://s3cret", "json://chat.example/s3cret"):
        done = send_test(url)
        assert (done.exit_code, "Sent" in done.output) == (0 if is_accepted else 1, is_accepted)
        assert "s3cret" not in done.output


@pytest.mark.parametrize(
    "url", ["feishu://s3cret", "lark://s3cret", "feishu://s3cret?optional=yes"]
)
def test_a_refusal_is_logged_with_its_code(url, vendor, send_test):
    vendor.answer = lambda _: (200, b'{"code": 19001}')
    assert "refused the message with code 19001" in send_test(url).output


def test_an_optional_service_that_is_down_was_not_told(vendor, send_test):
    vendor.answer = lambda _: (503, b"")
    assert send_test("wecombot://s3cret?optional=yes").exit_code == 1


NATIVE = {
    "https://hooks.slack.com/services/T1/B1/s3cret": "attachments",
    f"https://discord.com/api/webhooks/{'1' * 18}/s3cret": "content",
    "https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key=s3cret": "msgtype",
    "https://open.larksuite.com/open-apis/bot/v2/hook/s3cret": "msg_type",
    "https://chat.googleapis.com/v1/spaces/w/messages?key=k&token=s3cret": "text",
    "https://api.squadcast.com/v2/incidents/api/s3cret": "event_id",
}


@pytest.mark.parametrize(("url", "field"), NATIVE.items())
def test_a_service_gets_its_own_format_at_its_own_address(url, field, vendor, send_test):
    assert send_test(url).exit_code == 0
    request = vendor.requests[0]
    assert urlsplit(request.url).hostname == urlsplit(url).hostname
    assert "s3cret" in request.url
    assert field in json.loads(request.body)
    assert "findings" not in json.loads(request.body)


def test_without_apprise_a_webhook_works_and_a_service_names_the_extra(hook, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    parse_destinations([hook.url])[0].send(MESSAGE)
    assert hook.events == ["opened"]
    for url in (*NATIVE, "wecombot://s3cret"):
        with pytest.raises(InputError, match=r"destination 1 .*\[notify\]") as refusal:
            parse_destinations([url])
        assert "s3cret" not in str(refusal.value)
