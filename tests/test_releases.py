"""Programs and stores of the earlier releases go on working. Those releases themselves run here."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import click
import duckdb
import filelock
import pytest

import tooltrace
from support import doc_samples, released
from support.otlp import export, serving, tool_span
from support.processes import ROOT, run_cli, run_python, running
from tooltrace import _cli
from tooltrace._errors import InputError
from tooltrace._model.record import FIELDS
from tooltrace._store import open_store
from tooltrace._store.local import database, migrations

WRITER = """
    import os, sys, tooltrace
    assert tooltrace.__file__.startswith(os.getcwd())

    @tooltrace.traced(cost=0.5, risk="read")
    def find(order):
        tooltrace.current_call().set("region", "北京")
        tooltrace.current_call().progress("looking")
        if order == 99:
            os._exit(0)
        return "Error: no such order" if order % 2 else {"order": order}

    for line in sys.stdin:
        with tooltrace.conversation("bob@example.com"):
            for order in range(int(line)):
                find(order)
        print(flush=True)
"""
# The second release's commands whose output now has other words, or shows a corrected history.
REWORDED = {
    ("correct-a-verdict", "tooltrace calls --search closed"),
    ("correct-a-verdict", "tooltrace doctor"),
    ("correct-a-verdict", "tooltrace calls --outcome error"),
    ("get-started", "tooltrace report"),
    ("production", "tooltrace forget --where customer=c-42 --yes"),
}
ONLY_SECOND = pytest.mark.parametrize("release", [released.SECOND], indirect=True)


class Release(NamedTuple):
    folder: Path

    def process(self, **env):
        """Return the options that start a process of this release."""
        return {"env": {"PYTHONPATH": str(self.folder)} | env, "cwd": self.folder}


@pytest.fixture(scope="module", params=[released.FIRST, released.SECOND])
def release(request, tmp_path_factory):
    return Release(released.unpack(tmp_path_factory.mktemp("release"), request.param))


def dump(**options):
    printed = run_cli("calls", "--json", "--since", "all", **options).stdout
    return {call["id"]: call for call in map(json.loads, printed.splitlines())}


def assert_opens_whole(release, store, count):
    """Check that today's reader finds every value that the release finds in a copy."""
    copy = shutil.copytree(store, store.with_name("copy"))
    then, now = dump(**release.process(TOOLTRACE_STORE=str(copy))), dump()
    assert len(then) == count
    assert now.keys() == then.keys()
    assert {key: now[key] | call for key, call in then.items()} == now
    return list(now.values())


def test_its_store_opens_whole_and_its_writer_goes_on(release, store):
    command = (sys.executable, "-c", textwrap.dedent(WRITER))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(*command, **pipes, **release.process()) as writer:

        def make(count):
            print(count, file=writer.stdin, flush=True)
            assert writer.stdout.readline()

        make(10)
        assert len(dump(**release.process())) == 10
        # These stay in the journal: five in a half-read segment, and a hundred whose last one dies.
        make(5)
        run_python(WRITER, input="100\n", **release.process())
        calls = assert_opens_whole(release, store, 115)
        assert {(call["error_type"], call["expected"]) for call in calls} == {
            (None, None),
            ("returned_error", True),
            ("process_died", False),
        }
        make(7)
    run_python(WRITER, input="3\n", **release.process())
    assert len(tooltrace.read().calls(conversation="bob@example.com")) == 125
    assert "upgrade agent-tooltrace" in run_cli("calls", expect=2, **release.process()).stderr


@ONLY_SECOND
def test_the_inbox_that_its_server_left_unread_opens_whole(release, store):
    spans = [
        tool_span("pay", arguments={"card": "北京"}, error="HTTP 503", start=0),
        tool_span("pay", arguments={"card": "北京"}, result="paid", start=2),
        tool_span("search", arguments={"for": "lamp"}, result="Error: busy", start=4),
    ]
    env = release.process(PYTHONSAFEPATH="1")["env"]
    # While the database is locked, the server cannot load what it accepts.
    with serving(store, env) as server, filelock.FileLock(store / database.FOLDER / "lock"):
        server.post("/v1/traces", json=export(*spans)).raise_for_status()
        server.process.kill()
        server.process.wait()
    assert (store / "inbox/new.v1.jsonl").read_bytes().count(b'"tool":') == 3
    calls = assert_opens_whole(release, store, 3)
    assert sorted(call["outcome"] for call in calls) == ["error", "error", "ok"]


def test_its_reader_leaves_the_lines_of_todays_writer_to_a_newer_one(release):
    with tooltrace.conversation("c", customer="c-42"):
        tooltrace.traced(lambda: "done", name="job")()
    assert "upgrade agent-tooltrace" in run_cli("calls", expect=2, **release.process()).stderr
    assert [call.attributes for call in tooltrace.read().calls()] == [{"customer": "c-42"}]


def test_the_programs_in_its_docs_print_the_same(release, tmp_path):
    def programs(root):
        pages = doc_samples.pages_in(root)
        return {program for page in pages for program in doc_samples.programs_of(page)}

    released_programs = programs(release.folder)
    assert len(released_programs) > 10
    # The tests of today's docs run the programs that those still have.
    for number, (source, shown) in enumerate(sorted(released_programs - programs(ROOT))):
        printed = doc_samples.run_program(source, tmp_path / str(number))
        assert not shown or doc_samples.prints(shown, printed), f"{source}\n{printed}"


@ONLY_SECOND
def test_the_commands_in_its_guides_do_the_same(release, tmp_path):
    pages = list(filter(doc_samples.has_commands, doc_samples.pages_in(release.folder)))
    assert len(pages) == 6
    for page in pages:
        for step in doc_samples.run_commands(page, tmp_path / page.stem):
            if (page.stem, step.command) in REWORDED:
                assert step.exit_code == 0, step
            else:
                assert doc_samples.prints(step.shown, step.printed), step


def test_every_command_line_in_its_docs_still_parses(release):
    """This covers the commands that cannot run here, since they never end or need a file."""
    lines = [
        line
        for page in doc_samples.pages_in(release.folder)
        for block in doc_samples.blocks_of(page)
        if block.language in ("sh", "console")
        for line in re.findall(r"(?m)(?:^|[$|] |^[A-Z_]+=\S+ )tooltrace ([^|>\\\n]+)", block.text)
    ]
    assert len(lines) > 15
    for name, *arguments in (shlex.split(line, comments=True) for line in lines):
        command = _cli._group.get_command(None, name)
        context = click.Context(command, **command.context_settings)
        command.make_parser(context).parse_args(arguments)


@pytest.fixture
def released_store(store, monkeypatch):
    monkeypatch.setenv("TOOLTRACE_RETENTION", "9999w")
    shutil.unpack_archive(ROOT / "tests/fixtures/store-v1.zip", store)
    return (ROOT / "tests/fixtures/store-v1.calls.jsonl").read_bytes().count(b"\n")


def columns(store):
    with open_store(store).session() as session:
        return {row[0] for row in session.query("DESCRIBE calls")}


def test_every_field_has_its_migration(released_store, store, tmp_path):
    assert columns(store) == columns(tmp_path / "none") >= FIELDS.keys()


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_migration_killed_after_any_statement_loses_nothing(released_store, store, tmp_path):
    killed_after = """
        import os, sys, tooltrace
        from tooltrace._store.local import migrations

        class Dying:
            def __init__(self, database):
                self.database = database

            def execute(self, sql):
                if "BEGIN" not in sql:
                    return self.database.execute(sql)
                for statement in sql.split(";")[: int(sys.argv[1])]:
                    self.database.execute(statement)
                os.kill(os.getpid(), 9)

        migrate = migrations.migrate
        migrations.migrate = lambda database, folder: migrate(Dying(database), folder)
        tooltrace.read().calls()
    """
    for statements in (0, 1, 4, 10, 11):
        copy = shutil.copytree(store, tmp_path / str(statements))
        env = {"TOOLTRACE_STORE": str(copy)}
        run_python(killed_after, statements, env=env, expect=-signal.SIGKILL)
        assert len(tooltrace.read(copy).calls(since="all")) == released_store
        assert columns(copy) >= FIELDS.keys()


def test_steps_run_in_order_and_a_failed_one_leaves_nothing(released_store, store, monkeypatch):
    later = migrations.VERSION + 1
    monkeypatch.setattr(migrations, "VERSION", later)
    step = "ALTER TABLE calls ADD COLUMN extra INT; UPDATE calls SET extra = length({})"
    monkeypatch.setitem(migrations.STEPS, later, step.format("no_such_column"))
    with pytest.raises(duckdb.Error):
        columns(store)
    monkeypatch.setitem(migrations.STEPS, later, step.format("model"))
    assert "extra" in columns(store)
    assert len(tooltrace.read().calls(since="all")) == released_store

    monkeypatch.setattr(migrations, "VERSION", later - 1)
    (store / database.FOLDER / f"version.v{later}.duckdb").unlink()
    with pytest.raises(InputError, match="upgrade agent-tooltrace"):
        columns(store)
