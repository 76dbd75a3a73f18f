"""Real tools that nobody can decorate get the right verdicts, and two lines correct a wrong one."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import mcp
import pytest
from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_community.agent_toolkits import FileManagementToolkit, SQLDatabaseToolkit
from langchain_community.agent_toolkits.openapi.toolkit import RequestsToolkit
from langchain_community.utilities import SQLDatabase, TextRequestsWrapper

import tooltrace
from support.agents import HELLO, ScriptedModel, agent, ask
from support.processes import free_port, require_program
from tooltrace._analysis.reader import read
from tooltrace._analysis.views.verdict import explain_verdict
from tooltrace._config import load_file
from tooltrace._store import open_store

FILESYSTEM_SERVER = Path(__file__).parent / "servers/node_modules/.bin/mcp-server-filesystem"
ARTICLE = "<html><title>502 Bad Gateway</title><p>" + "A proxy waits for its upstream. " * 40


@pytest.fixture(autouse=True)
def instrumented(outputs):
    tooltrace.instrument()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path.resolve() / "shop"
    folder.mkdir()
    (folder / "notes.txt").write_text("one\ntwo\ntwo\n")
    (folder / "crash.log").write_text("Error: the disk was full\n")
    (folder / "article.html").write_text(ARTICLE)
    (folder / "closed.txt").write_text("Sorry, we are closed for maintenance")
    (folder.parent / "beside.txt").write_text("not the shop's")
    return folder


def run_agent(tools, *calls):
    tell_the_model = ToolRetryMiddleware(max_retries=0)
    agent(tools, *calls, middleware=[tell_the_model]).invoke(HELLO)


@pytest.fixture
def deep_agent(folder):
    def run(*calls):
        shell = LocalShellBackend(folder, inherit_env=True, max_output_bytes=5000)
        create_deep_agent(ScriptedModel(turns=list(calls)), backend=shell).invoke(HELLO)

    return run


@pytest.fixture
def sql_agent(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript(
            "create table orders (id integer primary key, note text);"
            "insert into orders values (1, 'Error: timeout')"
        )
    database = SQLDatabase.from_uri(f"sqlite:///{folder / 'shop.db'}")
    toolkit = SQLDatabaseToolkit(db=database, llm=ScriptedModel(turns=[]))
    return partial(run_agent, toolkit.get_tools())


@pytest.fixture
def file_agent(folder):
    return partial(run_agent, FileManagementToolkit(root_dir=str(folder)).get_tools())


@pytest.fixture
def web_agent(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    toolkit = RequestsToolkit(requests_wrapper=TextRequestsWrapper(), allow_dangerous_requests=True)
    return partial(run_agent, toolkit.get_tools())


@pytest.fixture
def site(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def filesystem_client(folder):
    """Needs `npm install --prefix tests/integrations/servers`."""
    program = require_program(str(FILESYSTEM_SERVER))

    async def send(calls):
        async with mcp.Client(mcp.StdioServerParameters(command=program, args=[str(folder)])) as c:
            await c.list_tools()
            for call in calls:
                await c.call_tool(call["name"], call["args"])

    return lambda *calls: asyncio.run(send(calls))


@pytest.fixture
def check(outputs):
    """Make each call, compare the outcomes with those given beside them, and return the records."""

    def run_all(run, *cases):
        run(*(call for _, call in cases))
        assert outputs.outcomes() == [(call["name"], outcome) for outcome, call in cases]
        return outputs.records()

    return run_all


@pytest.fixture
def correct(outputs, config_file, store):
    """Check that the two lines given, and those on the Call page, each change a call's outcome."""

    def run_thrice(run, call, wrong, right, line):
        run(call)
        record = outputs.one()
        assert record.outcome == wrong
        with open_store(store).session() as session:
            offers = explain_verdict(session, record, load_file()).suggestions
        [offered] = [offer.lines for offer in offers if offer.key == right]
        for lines in (f"[tools.{call['name']}]\n{line}", offered):
            assert len(lines.splitlines()) == 2
            config_file(lines)
            run(ask(call["name"], **call["args"]))
            assert {stored.outcome for stored in tooltrace.read().calls()} == {right}
        assert outputs.total("tooltrace_calls_total", outcome=right) == 2

    return run_thrice


def test_deepagents_built_in_tools(deep_agent, check):
    edit = partial(ask, "edit_file", file_path="/notes.txt", new_string="three")
    check(
        deep_agent,
        ("ok", ask("ls", path="/")),
        ("error", ask("ls", path="/gone")),
        ("ok", ask("read_file", file_path="/crash.log")),
        ("error", ask("read_file", file_path="/gone.txt")),
        ("invalid_args", ask("read_file")),
        ("ok", ask("write_file", file_path="/error.txt", content="failed")),
        ("ok", edit(old_string="one")),
        ("invalid_args", edit(old_string="two")),
        ("ok", ask("glob", pattern="*.gone")),
        ("ok", ask("grep", pattern="Error", output_mode="content")),
        ("ok", ask("execute", command="cat crash.log")),
        ("ok", ask("execute", command="cat crash.log; seq 9999")),
        ("error", ask("execute", command="cat gone.txt")),
        ("error", ask("execute", command="seq 9999; exit 3")),
        ("timeout", ask("execute", command="exec sleep 30", timeout=1)),
        ("error", ask("task", description="Count.", subagent_type="gone")),
        ("ok", ask("task", description="Count.", subagent_type="general-purpose")),
    )


def test_deepagents_search_that_finds_nothing_is_corrected(deep_agent, correct):
    call = ask("execute", command="grep tulip notes.txt")
    correct(deep_agent, call, "error", "ok", 'ok = ["<no output>"]')


def test_the_sql_toolkit(sql_agent, check):
    query = partial(ask, "sql_db_query")
    check(
        sql_agent,
        ("ok", ask("sql_db_list_tables")),
        ("ok", ask("sql_db_schema", table_names="orders")),
        ("error", ask("sql_db_schema", table_names="gone")),
        ("ok", ask("sql_db_query_checker", query="select 1")),
        ("ok", query(query="select note from orders")),
        ("ok", query(query="select note from orders where id = 2")),
        ("invalid_args", query(query="select timeout from orders")),
        ("invalid_args", query(query="select * from gone")),
        ("invalid_args", query(query="selec 1")),
        ("invalid_args", query(query="select * from")),
        ("error", query(query="insert into orders values (1, 'again')")),
    )


def test_the_sql_toolkits_unknown_table_is_corrected(sql_agent, correct):
    call = ask("sql_db_schema", table_names="gone")
    correct(sql_agent, call, "error", "invalid_args", 'invalid_args = ["not found in database"]')


def test_the_file_toolkit(file_agent, check):
    check(
        file_agent,
        ("ok", ask("list_directory")),
        ("error", ask("list_directory", dir_path="gone")),
        ("ok", ask("read_file", file_path="article.html")),
        ("error", ask("read_file", file_path="gone.txt")),
        ("error", ask("read_file", file_path="../beside.txt")),
        ("ok", ask("write_file", file_path="error.txt", text="failed")),
        ("ok", ask("file_search", pattern="*.gone")),
        ("ok", ask("copy_file", source_path="notes.txt", destination_path="copy.txt")),
        ("error", ask("move_file", source_path="gone.txt", destination_path="moved.txt")),
        ("ok", ask("file_delete", file_path="copy.txt")),
        ("error", ask("file_delete", file_path="copy.txt")),
    )


def test_the_file_toolkits_log_is_corrected(file_agent, correct):
    call = ask("read_file", file_path="crash.log")
    correct(file_agent, call, "error", "ok", 'ok = ["the disk was full"]')


def test_the_requests_toolkit(web_agent, site, check):
    records = check(
        web_agent,
        ("ok", ask("requests_get", url=f"{site}/")),
        ("ok", ask("requests_get", url=f"{site}/article.html")),
        ("error", ask("requests_get", url=f"{site}/gone")),
        ("error", ask("requests_delete", url=f"{site}/notes.txt")),
        ("error", ask("requests_post", text="no JSON")),
        ("error", ask("requests_get", url=f"http://127.0.0.1:{free_port()}/")),
    )
    types = [record.error_type for record in records[2:]]
    assert types == ["http_404", "http_501", "JSONDecodeError", "ConnectionError"]


def test_the_requests_toolkits_polite_outage_is_corrected(web_agent, site, correct):
    call = ask("requests_get", url=f"{site}/closed.txt")
    correct(web_agent, call, "ok", "error", 'error = ["closed for maintenance"]')


def test_the_typescript_filesystem_server(filesystem_client, folder, check):
    notes = str(folder / "notes.txt")
    records = check(
        filesystem_client,
        ("ok", ask("read_text_file", path=str(folder / "article.html"))),
        ("ok", ask("write_file", path=str(folder / "error.txt"), content="failed")),
        ("ok", ask("create_directory", path=str(folder / "new"))),
        ("invalid_args", ask("read_text_file", file=notes)),
        ("invalid_args", ask("edit_file", path=notes, edits=[{"oldText": "one"}])),
        ("unknown_tool", ask("read_everything")),
        ("error", ask("read_text_file", path=str(folder / "timeout"))),
        ("invalid_args", ask("edit_file", path=notes, edits=[{"oldText": "gone", "newText": ""}])),
        ("error", ask("read_multiple_files", paths=[str(folder / "gone.txt")])),
        ("ok", ask("search_files", path=str(folder), pattern="*.gone")),
    )
    assert [record.risk for record in records[:3]] == ["read", "irreversible", "write"]
    assert [record.invalid_fields for record in records[3:5]] == [("path",), ("edits.newText",)]


def test_the_typescript_servers_bad_argument_is_a_finding(filesystem_client):
    filesystem_client(*(ask("read_text_file", file=f"{number}.txt") for number in range(30)))
    (finding,) = [finding for finding in read().findings() if finding.kind == "bad_argument"]
    assert "path" in finding.summary


def test_the_typescript_servers_refusal_is_corrected(filesystem_client, folder, correct):
    call = ask("read_text_file", path=str(folder.parent / "beside.txt"))
    correct(filesystem_client, call, "error", "denied", 'denied = ["outside allowed directories"]')
