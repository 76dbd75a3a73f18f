"""Programs and stores of the last release go on working. That release itself runs here."""

import json
import re
import shutil
import signal
import subprocess
import sys
import textwrap

import duckdb
import pytest

import tooltrace
from support import released
from support.processes import ROOT, run, run_python, running
from tooltrace._errors import InputError
from tooltrace._model.record import FIELDS
from tooltrace._store import open_store
from tooltrace._store.local import database, migrations

WRITER = """
    import sys, tooltrace
    assert "model" not in tooltrace.CallRecord.__struct_fields__

    @tooltrace.traced(cost=0.5, risk="read")
    def find(order):
        tooltrace.current_call().set("region", "北京")
        tooltrace.current_call().progress("looking")
        return "Error: no such order" if order % 2 else {"order": order}

    for line in sys.stdin:
        with tooltrace.conversation("bob@example.com"):
            for order in range(int(line)):
                find(order)
        print(flush=True)
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return released.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture
def old(release):
    """How to start a process of the release."""
    return {"env": {"PYTHONPATH": str(release)}, "cwd": release}


def old_calls(old, **options):
    return run(sys.executable, "-m", "tooltrace", "calls", "--json", **old, **options)


def test_its_store_opens_whole_and_its_writer_goes_on(old):
    command = (sys.executable, "-c", textwrap.dedent(WRITER))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with running(*command, **pipes, **old) as writer:

        def make(count):
            print(count, file=writer.stdin, flush=True)
            assert writer.stdout.readline()

        make(10)
        before = [json.loads(line) for line in old_calls(old).stdout.splitlines()]
        make(5)
        dumped = run(sys.executable, "-m", "tooltrace", "calls", "--json").stdout
        after = [json.loads(line) for line in dumped.splitlines()]
        assert (len(before), len(after)) == (10, 15)
        # Each of its errors says that there is no such order, which is expected.
        before = [call | {"expected": call["outcome"] == "error" or None} for call in before]
        assert after[:10] == [dict.fromkeys(FIELDS) | call for call in before]
        make(7)
    run_python(WRITER, input="3\n", **old)
    assert len(tooltrace.read().calls(conversation="bob@example.com")) == 25
    assert "upgrade agent-tooltrace" in old_calls(old, expect=2).stderr


def test_its_reader_leaves_the_lines_of_todays_writer_to_a_newer_one(old):
    with tooltrace.conversation("c", customer="c-42"):
        tooltrace.traced(lambda: "done", name="job")()
    assert "upgrade agent-tooltrace" in old_calls(old, expect=2).stderr
    assert [call.attributes for call in tooltrace.read().calls()] == [{"customer": "c-42"}]


def test_the_samples_in_its_docs_run_unchanged(release, tmp_path):
    pages = [release / "README.md", *sorted((release / "docs").glob("*.md"))]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    samples = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    assert len(samples) > 10
    for number, sample in enumerate(samples):
        (folder := tmp_path / str(number)).mkdir()
        (folder / "sample.py").write_text(sample, "utf-8")
        run(sys.executable, "sample.py", cwd=folder, env={"TOOLTRACE_STORE": str(folder / "store")})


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
