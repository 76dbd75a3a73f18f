"""`tooltrace run` reaches a program's workers and installed commands, and changes no argument."""

import multiprocessing
import subprocess
import sys

import httpx
import pytest

import tooltrace
from support.processes import free_port, run, run_cli, run_python, running, wait_for

TOOL = """
import asyncio

def call(order):
    from mcp.server import MCPServer

    server = MCPServer()
    server.add_tool(lambda order: "shipped", name="find")
    asyncio.run(server.call_tool("find", {"order": order}))
"""
WORKERS = """
import multiprocessing, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
from tool import call

class Receipt:
    pass

def work(context):
    call(1)
    with ProcessPoolExecutor(1, context) as pool:
        pool.submit(call, 2).result()
    return Receipt()

def main():
    context = multiprocessing.get_context(sys.argv[1])
    with ProcessPoolExecutor(1, context) as pool:
        assert isinstance(pool.submit(work, context).result(), Receipt)
    subprocess.run([sys.executable, "-c", "import sys; print('tooltrace' in sys.modules)"])

if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize(
    ("method", "program"), [("spawn", ["shop.py"]), ("forkserver", ["-m", "depot"])]
)
def test_workers_and_their_workers_are_recorded_and_no_other_program(method, program, tmp_path):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"this system has no {method}")
    (tmp_path / "tool.py").write_text(TOOL)
    (tmp_path / "shop.py").write_text(WORKERS)
    # A worker does not import a package's main module again, so it cannot know the name by itself.
    (tmp_path / "depot").mkdir()
    (tmp_path / "depot/__main__.py").write_text("import shop; shop.main()")
    env = {"TOOLTRACE_METRICS_PORT": str(free_port())}
    done = run_cli("run", *program, method, cwd=tmp_path, env=env)
    assert (done.stdout, done.stderr) == ("False\n", "")
    service = program[-1].removesuffix(".py")
    assert [(call.service, call.arguments) for call in tooltrace.read().calls()] == [
        (service, '{"order":1}'),
        (service, '{"order":2}'),
    ]


def test_an_installed_command_is_recorded_in_its_worker(tmp_path):
    (tmp_path / "tool.py").write_text(TOOL)
    (tmp_path / "app.py").write_text(
        "import asyncio, tool\n"
        "async def app(scope, receive, send):\n"
        "    await asyncio.to_thread(tool.call, 7)\n"
        "    await send({'type': 'http.response.start', 'status': 204})\n"
        "    await send({'type': 'http.response.body'})\n"
    )
    port = free_port()
    command = ["uvicorn", "app:app", "--port", port, "--reload", "--lifespan", "off"]

    def answered():
        try:
            return httpx.get(f"http://127.0.0.1:{port}", timeout=60).status_code == 204
        except httpx.ConnectError:
            return False

    tooltrace_run = [sys.executable, "-m", "tooltrace", "run"]
    with running(*tooltrace_run, *command, cwd=tmp_path, stderr=subprocess.DEVNULL):
        wait_for(answered)
    assert [(call.service, call.tool) for call in tooltrace.read().calls()] == [("uvicorn", "find")]


def test_an_installed_command_keeps_its_exit_code():
    assert "Usage: uvicorn" in run_cli("run", "uvicorn", "--nonsense", expect=2).stderr


@pytest.mark.parametrize(
    ("program", "cause"), [("python3", "leave out python3"), ("absent", "same environment")]
)
def test_what_cannot_be_run_is_one_line(program, cause):
    (line,) = run_cli("run", program, "agent.py", expect=2).stderr.splitlines()
    assert cause in line


def test_arguments_are_not_expanded_on_windows(tmp_path):
    (tmp_path / "shows.py").write_text("import sys; print(*sys.argv[1:])")
    on_windows = """
        import os, types, click.core
        from tooltrace._cli import main
        click.core.os = types.SimpleNamespace(**vars(os) | {"name": "nt"})
        main()
    """
    done = run_python(on_windows, "run", "shows.py", "*.py", "~", "$PATH", cwd=tmp_path)
    assert done.stdout == "*.py ~ $PATH\n"


def test_the_programs_garbage_is_collected_as_under_python(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # It holds the tests' own settings for the collector.
    (tmp_path / "cycle.py").write_text(
        "import gc, os\n"
        "class Cycle:\n"
        "    def __del__(self, write=os.write):\n"
        "        write(1, b'collected at exit')\n"
        "print(gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), flush=True)\n"
        "cycle = Cycle()\n"
        "cycle.itself = cycle\n"
    )
    expected = run(sys.executable, "cycle.py", cwd=tmp_path).stdout
    assert expected.endswith("collected at exit")
    assert run_cli("run", "cycle.py", cwd=tmp_path).stdout == expected
