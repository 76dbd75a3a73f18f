"""The heartbeat is sent only while the watcher can do its job."""

from support.stores import fill_store
from support.traffic import calls


def test_a_heartbeat_follows_only_a_check_that_read_the_store_and_delivered(
    store, make_hook, cli, monkeypatch
):
    monitor, chat = make_hook(), make_hook()
    monkeypatch.setenv("TOOLTRACE_HEARTBEAT", monitor.url)
    command = ("watch", "--once", "--notify", chat.url)
    assert (cli(*command)[0], monitor.gets) == (2, [])  # There is no store yet.
    fill_store(store, calls("pay", 30, outcome="error"))
    chat.status = 500
    assert (cli(*command)[0], monitor.gets) == (1, [])
    chat.status = 200
    assert (cli(*command)[0], monitor.gets) == (0, ["/hook/s3cret"])


def test_a_failed_heartbeat_is_logged_without_its_address(store, hook, cli):
    fill_store(store, calls("pay", 3))
    hook.get_status = 302
    _, _, err = cli("watch", "--once", "--heartbeat", hook.url)
    assert hook.gets == ["/hook/s3cret"]
    assert "The heartbeat failed" in err
    code, _, refusal = cli("watch", "--once", "--heartbeat", f"ftp://{hook.host}/s3cret")
    assert (code, "not a valid http or https address" in refusal) == (2, True)
    assert "s3cret" not in err + refusal
