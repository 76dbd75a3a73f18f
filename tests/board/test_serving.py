"""Starting, stopping and protecting the board."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pytest
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from support.board import (
    board_of,
    health_table,
    new_tab,
    prepare,
    wait_until_drawn,
)
from support.identity import identity_provider
from support.processes import free_port, run_cli, run_python
from support.stores import fill_store, make_record
from support.tls import tls_proxy
from tooltrace._errors import InputError
from tooltrace.dashboard._access import SESSION_SECONDS, Access

PASSWORD = "正确 horse&battery"
ASKS_FOR_LOGIN = "Log in to see this board"
A_DAY_LATER = """
import os, time
later, real = os.path.join(os.path.dirname(__file__), "later"), time.time
time.time = lambda: real() + 86_400 * os.path.exists(later)
"""


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    """A board with a password, on a store that does not exist."""
    env = {
        "TOOLTRACE_BOARD_PASSWORD": PASSWORD,
        "STREAMLIT_SERVER_ALLOWED_HOSTS": "proxy.test 127.0.0.1",
    }
    with board_of(tmp_path_factory.mktemp("locked") / "store", env=env) as (url, _):
        yield url


def open_stream(url, **headers):
    with connect(f"ws{url[4:]}/_stcore/stream", additional_headers=headers, proxy=None):
        pass


def refusal(done):
    [line] = done.stderr.splitlines()
    return line


def test_a_taken_port_or_an_unprotected_address_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal(run_cli("board", "--port", port, expect=2))
        assert f"port {port}: address already in use" in line
        # On the taken port, so that a broken check still could not listen.
        line = refusal(run_cli("board", "--host", "0.0.0.0", "--port", port, expect=2, timeout=60))
        assert "TOOLTRACE_BOARD_PASSWORD" in line


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"TOOLTRACE_STORE": "off"}, "the store is off"),
        ({"TOOLTRACE_BOARD_PASSWORD": " "}, "TOOLTRACE_BOARD_PASSWORD is blank"),
        ({"STREAMLIT_SERVER_MAX_UPLOAD_SIZE": "big"}, "STREAMLIT_SERVER_MAX_UPLOAD_SIZE"),
    ],
)
def test_a_bad_setting_is_one_line(env, cause):
    assert cause in refusal(run_cli("board", "--port", free_port(), env=env, expect=2, timeout=60))


def test_a_login_that_cannot_be_read_does_not_leave_the_board_open(tmp_path):
    (tmp_path / ".streamlit").mkdir()
    (tmp_path / ".streamlit/secrets.toml").write_text("[auth]\nclient_secret = s3cret words")
    line = refusal(run_cli("board", "--port", free_port(), cwd=tmp_path, expect=2, timeout=60))
    assert "secrets.toml" in line
    assert "s3cret" not in line


def test_a_missing_extra_is_one_line():
    source = "import sys; sys.modules['streamlit'] = None; from tooltrace._cli import main; main()"
    assert "agent-tooltrace[dashboard]" in refusal(run_python(source, "board", expect=2))


def test_other_machines_need_a_password_or_the_waiver(monkeypatch):
    with pytest.raises(InputError, match=r"TOOLTRACE_BOARD_PASSWORD.*--no-auth"):
        Access.from_settings("0.0.0.0", is_local=False, no_auth=False)
    assert Access.from_settings("0.0.0.0", is_local=False, no_auth=True).password is None
    monkeypatch.setenv("TOOLTRACE_BOARD_PASSWORD", PASSWORD)
    assert Access.from_settings("0.0.0.0", is_local=False, no_auth=True).is_password(PASSWORD)


def test_a_session_expires_and_fits_only_its_own_board(monkeypatch):
    access, other = (Access("host", False, PASSWORD, False) for _ in range(2))
    cookie = access.new_session()
    assert access.is_session(cookie)
    assert not any(map(access.is_session, ["", "9" + cookie, "é.é", other.new_session()]))
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not access.is_session(cookie)


def test_nothing_is_served_before_the_password(locked):
    with httpx.Client(base_url=locked, trust_env=False) as client:
        assert client.post("/", data={"password": PASSWORD[:-1]}).status_code == 401
        for path in ("/", "/calls", "/export?format=csv", "/_stcore/metrics", "/media/x"):
            assert client.get(path).status_code == 401
        with pytest.raises(InvalidStatus):
            open_stream(locked)
        assert client.post("/", data={"password": PASSWORD}).status_code == 303
        assert client.get("/export?format=csv").text.startswith('\ufeff"id","service"')
        assert client.get("/export?format=csv&since=never").status_code == 400


def test_other_host_names_and_origins_are_refused(locked):
    with httpx.Client(base_url=locked, trust_env=False) as client:
        cookie = client.post("/", data={"password": PASSWORD}).headers["set-cookie"].split(";")[0]
        for host, status in [("localhost", 200), ("proxy.test", 200), ("other.test", 403)]:
            assert client.get("/", headers={"Host": host, "Cookie": cookie}).status_code == status
        assert "default-src 'self'" in client.get("/").headers["content-security-policy"]
    open_stream(locked, Cookie=cookie, Origin=locked)
    # Streamlit alone would trust any other page served from this machine.
    with pytest.raises(InvalidStatus):
        open_stream(locked, Cookie=cookie, Origin="http://127.0.0.1:1")


def log_in(page, address):
    """Give the password, which must lead back to the address."""
    page.goto(address)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    wait_until_drawn(page)
    assert page.url == address


@pytest.fixture
def tab(locked, browser):
    with prepare(browser.new_context()) as context:
        page = context.new_page()
        log_in(page, f"{locked}/calls?since=7d&live=off")
        yield page


def test_an_empty_board_says_how_to_start_and_a_logout_ends_only_that_browsers_tabs(locked, tab):
    ways = ("import tooltrace.auto", "@tooltrace.traced", "tooltrace proxy", "tooltrace import")
    for way in (*ways, "demo --port"):
        expect(tab.locator(".empty")).to_contain_text(way)
    assert f"--port {urlsplit(locked).port}" not in tab.content()

    second = tab.context.new_page()
    second.goto(f"{locked}/running?live=off")
    wait_until_drawn(second)
    [cookie] = [each for each in tab.context.cookies() if each["name"].startswith("tooltrace")]
    with httpx.Client(base_url=locked, trust_env=False) as elsewhere:
        elsewhere.post("/", data={"password": PASSWORD})
        tab.get_by_role("button", name="Log out").click()
        for page in (tab, second):
            expect(page.get_by_label("Password")).to_be_visible()
        assert elsewhere.get("/export?format=csv").status_code == 200
    assert second.url == f"{locked}/running?live=off"
    kept = {cookie["name"]: cookie["value"]}
    assert httpx.get(locked, cookies=kept, trust_env=False).status_code == 401


def test_behind_a_tls_proxy_a_tab_works_until_its_login_expires(browser, store, tmp_path):
    fill_store(store, [make_record(tool="private")])
    clock = tmp_path / "clock"
    clock.mkdir()
    (clock / "sitecustomize.py").write_text(A_DAY_LATER)
    env = {"TOOLTRACE_BOARD_PASSWORD": PASSWORD, "PYTHONPATH": str(clock)}
    with board_of(store, env=env) as (url, _), tls_proxy(url, tmp_path) as public:
        page = new_tab(browser, ignore_https_errors=True)
        log_in(page, f"{public}/calls?since=7d")
        cookies = [each for each in page.context.cookies() if each["name"].startswith("tooltrace")]
        assert [each["secure"] for each in cookies] == [True]
        with page.expect_download() as download:
            page.get_by_text("Export JSON").click()
        assert '"private"' in download.value.path().read_text()
        (clock / "later").touch()
        expect(page.get_by_label("Password")).to_be_visible()
        assert "private" not in page.content()
        page.close()


@contextmanager
def board_with_login(store, folder):
    fill_store(store, [make_record(tool="private")])
    port = free_port()
    with identity_provider() as provider:
        (folder / ".streamlit").mkdir()
        (folder / ".streamlit/secrets.toml").write_text(
            f"""[auth]
            redirect_uri = "http://127.0.0.1:{port}/oauth2callback"
            cookie_secret = "{"0123456789abcdef" * 4}"
            client_id = "board"
            client_secret = "unchecked"
            server_metadata_url = "{provider}/metadata"
            """
        )
        with board_of(store, port=port, cwd=folder) as (url, _):
            yield url


def log_in_at_the_provider(page):
    page.get_by_role("button", name="Log in").click()
    expect(page.locator("nav.tt")).to_be_visible()
    wait_until_drawn(page)


def export_link(page, url):
    page.get_by_role("link", name="Calls", exact=True).first.click()
    return f"{url}/{page.get_by_text('Export CSV').get_attribute('href')}"


def test_streamlits_login_guards_pages_and_downloads_until_the_logout(browser, store, tmp_path):
    with board_with_login(store, tmp_path) as url, prepare(browser.new_context()) as context:
        first, second = context.new_page(), context.new_page()
        first.goto(f"{url}/calls")
        expect(first.get_by_text(ASKS_FOR_LOGIN)).to_be_visible()
        assert "private" not in first.content()
        assert context.request.get(f"{url}/export?format=csv").status == 401
        log_in_at_the_provider(first)
        export = export_link(first, url)
        assert "private" in context.request.get(export).text()
        assert httpx.get(export, trust_env=False).status_code == 401
        # The Overview is drawn under the content security policy, charts included.
        second.goto(f"{url}/?live=off")
        wait_until_drawn(second)
        assert health_table(second)[0]["tool"] == "private"

        # The logout holds even if the request that would delete the cookie never arrives.
        first.route("**/auth/logout", lambda route: route.fulfill(status=204))
        first.get_by_role("button", name="Log out").click()
        expect(first.get_by_text(ASKS_FOR_LOGIN)).to_be_visible()
        first.close()
        assert "_streamlit_user" in {cookie["name"] for cookie in context.cookies()}
        assert context.request.get(export).status == 401
        # This tab does not refresh, so it has reloaded and connected with the old cookie.
        expect(second.get_by_text(ASKS_FOR_LOGIN)).to_be_visible()

        log_in_at_the_provider(second)
        export = export_link(second, url)
        assert context.request.get(export).status == 200
        with second.expect_response("**/auth/logout"):
            second.get_by_role("button", name="Log out").click()
        assert context.request.get(export).status == 401


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_quietly_and_leaves_no_process(store, stop):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with board_of(store, **pipes) as (url, process):
        with connect(f"ws{url[4:]}/_stcore/stream", proxy=None):
            process.send_signal(stop)
            # A child that lived on would keep the pipes open.
            out, errors = process.communicate(timeout=30)
        assert (process.returncode, errors) == (0, "")
        assert out == f"The board is at {url}  (Ctrl-C stops it)\n"
        with pytest.raises(httpx.ConnectError):
            httpx.get(url, trust_env=False)
