"""`tooltrace proxy`, between real processes."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import mcp
import pytest

import tooltrace
from support.processes import ROOT, require_program, run_cli, running, wait_for
from tooltrace._store import open_store

PROXY = (sys.executable, "-m", "tooltrace", "proxy", "--")
FILESYSTEM_SERVER = ROOT / "tests/integrations/servers/node_modules/.bin/mcp-server-filesystem"
PYTHON_SERVER = """
    from mcp.server import MCPServer
    from mcp.server.mcpserver import Context
    server = MCPServer("shop")

    @server.tool(annotations={"readOnlyHint": True})
    async def find(order: int, context: Context) -> str:
        await context.report_progress(1, 2, "half way")
        return "shipped" if order == 7 else "Error: no such order"

    server.run()
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def python(source):
    return (sys.executable, "-c", textwrap.dedent(source))


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


def call(id, name="find", **arguments):
    return line(id=id, method="tools/call", params={"name": name, "arguments": arguments})


@contextmanager
def proxied(source):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with running(*PROXY, *python(source), **pipes) as process:
        yield process


def through(source, data):
    command = (*PROXY, *python(source))
    done = subprocess.run(command, input=data, capture_output=True, check=False)
    assert b"tooltrace:" not in done.stderr, done.stderr
    return done


def replies(command, calls):
    async def talk():
        server = mcp.StdioServerParameters(
            command=command[0], args=list(command[1:]), env=dict(os.environ)
        )

        async def hear(*_):
            pass

        async with mcp.Client(server) as client:
            said = [await client.list_tools()]
            for name, arguments in calls:
                said.append(await client.call_tool(name, arguments, progress_callback=hear))
            return said

    return asyncio.run(talk())


def test_the_typescript_filesystem_server_answers_the_same(tmp_path):
    (tmp_path / "notes.txt").write_text("Error: 北京\n")
    server = (require_program(str(FILESYSTEM_SERVER)), str(tmp_path))
    calls = [
        ("read_text_file", {"path": str(tmp_path / "notes.txt")}),
        ("read_text_file", {"path": str(tmp_path / "gone.txt")}),
        ("read_text_file", {}),
        ("write_file", {"path": str(tmp_path / "new.txt"), "content": "password=hunter22"}),
        ("shred", {}),
    ]
    assert replies((*PROXY, *server), calls) == replies(server, calls)
    found = tooltrace.read().calls()
    assert [(c.outcome, c.invalid_fields, c.risk) for c in found] == [
        ("ok", (), "read"),
        ("error", (), "read"),
        ("invalid_args", ("path",), "read"),
        ("ok", (), "irreversible"),
        ("unknown_tool", (), None),
    ]
    [(service, server_name, client, run)] = {
        (c.service, c.mcp_server, c.mcp_client, c.run_id) for c in found
    }
    assert (service, server_name, client) == ("secure-filesystem-server",) * 2 + ("mcp",)
    assert (found[0].output_preview, found[2].retry_of) == ("Error: 北京\n", found[1].id)
    assert run
    assert found[0].schema_hash
    assert "hunter22" not in found[3].arguments


def test_a_python_server_answers_the_same():
    server, calls = python(PYTHON_SERVER), [("find", {"order": n}) for n in (7, 8, "x")]
    assert replies((*PROXY, *server), calls) == replies(server, calls)
    found = tooltrace.read().calls()
    assert [(c.service, c.mcp_client, c.outcome) for c in found] == [
        ("shop", "mcp", outcome) for outcome in ("ok", "error", "invalid_args")
    ]
    assert [event.message for event in found[0].events] == ["half way"]


ECHO = """
    import os
    while chunk := os.read(0, 999):
        os.write(1, chunk)
"""


@pytest.mark.parametrize("seed", range(3))
def test_any_bytes_pass_unchanged_under_any_splitting(seed):
    chance = random.Random(seed)
    result = {"content": [{"type": "text", "text": "北京"}]}
    pieces = [b"not json\n", b"\r\n", b"[" * 5000 + b"\n", b"null\n", b'{"method": 7, "id": {}}\n']
    pieces += [chance.randbytes(chance.randrange(3000)) + b"\n" for _ in range(20)]
    # The echo of a reply is the server's reply. The echo of a call is a request of its own.
    pieces += [call(n) + line(id=n, result=result) for n in range(40)]
    batch = [json.loads(call(name)) for name in ("1", "2")]
    answers = [{"id": name, "result": result} for name in ("2", "1")]
    pieces.append(f"{json.dumps(batch)}\n{json.dumps(answers)}\n".encode())
    chance.shuffle(pieces)
    data = b"".join(pieces) + b"no line break"

    def send():
        at = 0
        while at < len(data):
            at += process.stdin.write(data[at : at + chance.choice((1, 2, 7, 100, 5000))])
            time.sleep(0)
        process.stdin.close()

    with proxied(ECHO) as process:
        threading.Thread(target=send).start()
        assert (process.stdout.read(), process.wait()) == (data, 0)
    assert [c.output_preview for c in tooltrace.read().calls()] == ["北京"] * 42


def test_the_id_that_a_coding_agent_has_for_a_call_is_recorded():
    metas = [{"claudecode/toolUseId": "toolu_1"}, {"callId": "exec-2"}, {"progressToken": "3"}]
    asked = [{"name": "find", "_meta": meta} for meta in metas]
    through(ECHO, b"".join(line(id=str(p), method="tools/call", params=p) for p in asked))
    assert {c.tool_call_id for c in tooltrace.read().calls()} == {"toolu_1", "exec-2", None}


def test_a_server_that_dies_in_a_call_passes_on_its_last_words_and_its_code():
    done = through("import sys; input(); print('bye', file=sys.stderr); sys.exit(3)", call(1, n=7))
    assert (done.returncode, done.stdout, done.stderr.strip()) == (3, b"", b"bye")
    [record] = tooltrace.read().calls()
    assert (record.error_type, record.arguments) == ("process_died", '{"n":7}')


HANGING = """
    import os, time
    print(os.getpid(), flush=True)
    time.sleep(100)
"""


def is_gone(pid):
    status = Path(f"/proc/{pid}/stat")
    return not status.exists() or ") Z " in status.read_text()


def running_tools(store):
    with open_store(store).session() as session:
        return sorted(waiting.started.tool for waiting in session.running())


@posix_only
def test_a_hung_call_shows_as_running_until_it_is_cancelled_or_the_server_is_stopped(store):
    with proxied(HANGING) as process:
        process.stdout.readline()
        process.stdin.write(call(1, "first") + call("1", "second"))
        wait_for(lambda: running_tools(store) == ["first", "second"])
        process.stdin.write(line(method="notifications/cancelled", params={"requestId": 1}))
        wait_for(lambda: running_tools(store) == ["second"])
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert [c.outcome for c in tooltrace.read().calls()] == ["cancelled"] * 2


# Like npx, the shell starts the server as its child and passes no signal on.
LAUNCHER = ("sh", "-c", '"$@"; exit $?', "sh")
STUBBORN = """
    import os, signal, time
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    input()
    print(os.getpid(), flush=True)
    time.sleep(100)
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@linux_only
@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_a_stopped_proxy_leaves_no_server_behind_a_launcher(stop):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with running(*PROXY, *LAUNCHER, *python(STUBBORN), **pipes) as process:
        process.stdin.write(b"\n")
        server = int(process.stdout.readline())
        getattr(process, stop)()
        wait_for(lambda: is_gone(server))


@linux_only
def test_what_a_server_has_started_apart_from_itself_outlives_an_orderly_stop():
    server = """
        import subprocess
        print(subprocess.Popen(["sleep", "100"], stdout=-3, stderr=-3).pid, flush=True)
        input()
    """
    with proxied(server) as process:
        left = int(process.stdout.readline())
        guard = os.getpgid(left)
        process.terminate()
        wait_for(lambda: is_gone(guard))
    assert not is_gone(left)
    os.kill(left, signal.SIGKILL)


@posix_only
def test_a_proxy_that_is_killed_after_a_signal_leaves_no_death(store):
    with proxied(STUBBORN) as process:
        process.stdin.write(call(1))
        process.stdout.readline()
        wait_for(lambda: running_tools(store))
        process.terminate()
        wait_for(lambda: not running_tools(store))
        process.kill()
    assert [c.outcome for c in tooltrace.read().calls()] == ["cancelled"]


@linux_only
def test_a_dead_client_leaves_nothing_running_though_both_have_launchers():
    command = (*LAUNCHER, *PROXY, *LAUNCHER, *python(STUBBORN))
    client = f"""
        import os, subprocess
        proxy = subprocess.Popen({command}, stdin=-1, stdout=-1, stderr=-3, bufsize=0)
        proxy.stdin.write({call(1)})
        print(proxy.pid, int(proxy.stdout.readline()), flush=True)
        os._exit(0)
    """
    pids = subprocess.check_output(python(client)).split()
    wait_for(lambda: all(is_gone(int(pid)) for pid in pids))
    assert [c.outcome for c in tooltrace.read().calls()] == ["cancelled"]


@posix_only
def test_a_process_that_the_server_leaves_behind_does_not_keep_the_proxy():
    server = "import subprocess; print(subprocess.Popen(['sleep', '100'], stderr=-3).pid)"
    left = int(through(server, b"").stdout)
    assert sys.platform != "linux" or not is_gone(left)
    os.kill(left, signal.SIGKILL)


def test_a_store_that_cannot_be_written_breaks_no_message(store):
    store.write_text("a file")
    done = subprocess.run((*PROXY, *python(ECHO)), input=call(1), capture_output=True, check=True)
    assert (done.stdout, done.stderr.count(b"\n")) == (call(1), 1)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ([], "give the"),
        (["absent"], "cannot run absent"),
        (["https://127.0.0.1/mcp"], "npx -y mcp-remote"),
    ],
)
def test_a_mistake_is_one_line(command, cause):
    [said] = run_cli("proxy", "--", *command, expect=2).stderr.splitlines()
    assert cause in said
