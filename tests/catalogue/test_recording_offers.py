"""What a model is offered reaches the store once, masked and small, and leaves it like a call."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import tooltrace
from support.catalogue import bytes_in, definition, offered, rows
from support.outputs import journal_lines
from support.stores import write_segment
from tooltrace._capture import runtime
from tooltrace._capture.offers import record_offer
from tooltrace._cli import forget as forget_command
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._model import journal_format
from tooltrace._rules.definitions import read_definitions
from tooltrace._rules.messages.parts import ToolDefinition
from tooltrace._rules.records import CallContext
from tooltrace._sinks import journal
from tooltrace._sinks import offers as sent
from tooltrace._store import DroppedCounts, open_store
from tooltrace._store.local import clock_history, lines, schema
from tooltrace.integrations import tools_offered

TOOLS = [definition("find"), definition("search")]
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}}
KEY = "sk-proj-" + "a1B2c3D4" * 6


def forget(*options):
    command = forget_command.command
    return CliRunner().invoke(command, [*options, "--yes"], catch_exceptions=False).output


def journal_bytes(store):
    return sum(path.stat().st_size for path in journal_format.list_segments(store))


@pytest.mark.parametrize(
    "form",
    [
        {"type": "function", "function": {"name": "a", "description": "d", "parameters": SCHEMA}},
        {"type": "function", "name": "a", "description": "d", "parameters": SCHEMA},
        {"name": "a", "description": "d", "input_schema": SCHEMA},
        {"name": "a", "description": "d", "inputSchema": SCHEMA},
        {"functionDeclarations": [{"name": "a", "description": "d", "parameters": SCHEMA}]},
        {"toolSpec": {"name": "a", "description": "d", "inputSchema": {"json": SCHEMA}}},
    ],
)
def test_every_providers_form_is_the_same_definition(form):
    assert read_definitions([form]) == ([ToolDefinition("a", "d", SCHEMA)], [])


def test_a_turn_has_its_context_and_an_unchanged_one_is_one_short_line(store):
    tooltrace.configure(service="support-agent", release="2024.10.3", hostname="web-7f9c")
    tools = [definition(f"tool_{number}") for number in range(100)]
    with tooltrace.conversation("0b0e7c52-5d0c-4f0b-8f5e-6a1d0f3b9a11"):
        tools_offered(tools, model="gpt-4o-2024-08-06")
        before = journal_bytes(store)
        tools_offered(json.loads(json.dumps(tools)), model="gpt-4o-2024-08-06")
    assert journal_bytes(store) - before < 300
    assert offered(store) == {f"tool_{number}": 2 for number in range(100)}
    assert rows(store, "SELECT DISTINCT service, release, model, conversation_id FROM turns") == [
        ("support-agent", "2024.10.3", "gpt-4o-2024-08-06", "0b0e7c52-5d0c-4f0b-8f5e-6a1d0f3b9a11")
    ]


def test_a_schema_that_is_changed_in_place_is_a_new_version(store):
    tool = definition("find")
    tools_offered([tool])
    tool["function"]["parameters"]["properties"]["query"]["type"] = "integer"
    tools_offered([tool])
    assert rows(store, "SELECT count(*) FROM definitions") == [(2,)]


def test_a_turn_that_two_layers_see_counts_once(store):
    find, other = [ToolDefinition("find", "d", SCHEMA)], [ToolDefinition("other")]
    for layer in ("framework", "sdk", "framework", "sdk", "sdk"):
        record_offer(find, layer=layer)
    record_offer(other, layer="framework")
    assert offered(store) == {"find": 3, "other": 1}


def test_deferred_tools_and_listings_are_told_apart(store):
    tools_offered([TOOLS[0], TOOLS[1] | {"defer_loading": True}])
    record_offer([ToolDefinition("list", "d")], CallContext(mcp_server="files"), is_listing=True)
    assert rows(
        store,
        """SELECT tool, is_deferred, is_listing, definitions.mcp_server FROM turns
        JOIN toolsets ON toolsets.id = toolset JOIN definitions ON definitions.id = definition
        ORDER BY tool""",
    ) == [
        ("find", False, False, None),
        ("list", False, True, "files"),
        ("search", True, False, None),
    ]


def test_secrets_are_masked_and_the_schema_keeps_its_shape(store):
    password = {"type": "string", "default": "hunter2", "description": f"Not {KEY}"}
    headers = {"type": "object", "examples": [{"Authorization": "Basic hunter3", "Accept": "a/b"}]}
    tools_offered([definition("login", f"Uses {KEY}.", password=password, headers=headers)])
    [(text,)] = rows(store, "SELECT schema FROM definitions")
    assert json.loads(text)["properties"] == {
        "password": {"type": "string", "default": "[REDACTED]", "description": "Not [REDACTED]"},
        "headers": {
            "type": "object",
            "examples": [{"Authorization": "[REDACTED]", "Accept": "a/b"}],
        },
    }
    assert not any(secret in bytes_in(store) for secret in (KEY.encode(), b"hunter"))


@pytest.mark.parametrize("private", ["all", "tool", "caller"])
def test_without_content_only_the_name_hash_and_size_are_kept(store, private):
    tooltrace.configure(capture_content=private != "all")
    _find = tooltrace.traced(name="find", capture_content=private != "tool")(lambda: None)
    ask = tooltrace.traced(name="ask", capture_content=private != "caller")
    ask(lambda: tools_offered([definition("find", "Confidential words")]))()
    assert b"Confidential" not in bytes_in(store)
    sql = "SELECT tool, tokens > 0, schema_hash IS NOT NULL, description, schema FROM definitions"
    assert rows(store, sql) == [("find", True, True, None, None)]


def test_a_tool_has_the_name_that_its_calls_have_and_may_be_left_out(store, config_file):
    config_file("[tools.search]\nrecord = false\n")

    @tooltrace.traced(name="orders.find")
    def find(): ...

    tools_offered(TOOLS)
    assert offered(store) == {"orders.find": 1}


def test_a_servers_settings_apply_to_entries_from_elsewhere(store, tmp_path, config_file):
    with tooltrace.conversation("c", badge="B-7"):
        badge = {"type": "string", "default": "B-7"}
        tools_offered([definition("find", badge=badge), *TOOLS[1:], definition("hidden")])
    entries = [lines.parse(msgspec.json.encode(line)) for line in journal_lines(store)]
    assert list(map(Sanitizer(tmp_path / "server").mask_catalogue_entry, entries)) == entries
    config_file(
        'redact = ["badge"]\n[tools.search]\ncapture_content = false\n'
        "[tools.hidden]\nrecord = false"
    )
    find, search, hidden, *rest = map(Sanitizer(tmp_path / "server").mask_catalogue_entry, entries)
    assert b"B-7" not in msgspec.json.encode([find, rest])
    assert (bool(find.description), search.description, search.schema) == (True, None, None)
    assert hidden is None


_JSON = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(st.characters(), max_size=5) | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["properties", "default", "tools", "name", 1]), inner)
    ),
    max_leaves=8,
)


def test_any_value_makes_lines_that_a_reader_takes(store):
    @settings(max_examples=25)
    @given(_JSON, _JSON, _JSON)
    def offer(name, description, parameters):
        tools_offered(
            [name, {"name": f"{name}", "description": description, "parameters": parameters}]
        )

    offer()
    cycle = {}
    cycle["properties"] = {"a": cycle, "b": cycle}
    for _ in range(2):
        tools_offered([{"name": "cycle", "parameters": cycle}])
    tools_offered([definition("long", "\x01" * 10**6, a={"enum": ["\x01" * 1000] * 1000})])
    with open_store(store).session() as session:
        assert session.dropped() == DroppedCounts()
    assert offered(store).items() >= {"cycle": 2, "long": 1}.items()


def test_lines_count_once_in_any_order_and_however_often_they_come(store, tmp_path):
    tools_offered(TOOLS)
    tools_offered(TOOLS)
    written = journal_format.list_segments(store)[0].read_bytes().splitlines(keepends=True)
    other = tmp_path / "other"
    for line in reversed(written):
        write_segment(other, line, line)
        offered(other)
    write_segment(other, *written)
    assert offered(other) == {"find": 2, "search": 2}


def test_each_segment_can_be_read_without_the_earlier_ones(store, monkeypatch):
    monkeypatch.setattr(journal, "SEGMENT_BYTES", 2000)
    for _ in range(40):
        tools_offered(TOOLS)
    *earlier, last = journal_format.list_segments(store)
    assert earlier
    for segment in earlier:
        segment.unlink()
    turns = last.read_text().count('"turn"')
    assert offered(store) == {"find": turns, "search": turns}


def test_definitions_that_were_erased_come_back_with_later_turns(store, monkeypatch):
    tools_offered(TOOLS)
    forget("--since", "1h")
    monkeypatch.setattr(sent, "_REPEAT_SECONDS", 0)
    tools_offered(TOOLS)
    assert offered(store) == {"find": 1, "search": 1}


def test_a_definition_that_changes_on_every_turn_stops_adding_text(store):
    def turns(numbers):
        before = journal_bytes(store)
        for number in numbers:
            tools_offered([definition("clock", f"It is {number}. " + "Tells. " * 200), *TOOLS])
        return (journal_bytes(store) - before) / len(numbers)

    turns(range(1000, 1030))
    assert turns(range(1030, 1300)) < 300
    assert offered(store)["clock"] == 300
    [(versions, least, most)] = rows(
        store, "SELECT count(*), min(tokens), max(tokens) FROM definitions WHERE tool = 'clock'"
    )
    assert versions < 25
    assert most < 1.2 * least


def test_versions_from_many_short_processes_keep_only_the_latest_texts(store):
    for number in range(70):
        tools_offered([definition("clock", f"It is {number}")])
        runtime.close()
    texts = rows(store, "SELECT description FROM definitions WHERE description IS NOT NULL")
    assert {text for (text,) in texts} == {f"It is {number}" for number in range(20, 70)}


def test_forget_erases_turns_and_the_definitions_that_only_they_name(store, tmp_path):
    for name in ("zebulon", "ann"):
        with tooltrace.conversation(name):
            tools_offered([definition("profile", f"The profile of {name}"), *TOOLS])
    shutil.copytree(store / "journal", tmp_path / "copy")
    assert "Erased 1 model turn" in forget("--conversation", "zebulon")
    assert b"zebulon" not in bytes_in(store)
    assert b"profile of ann" in journal_format.list_segments(store)[0].read_bytes()
    write_segment(store, *(path.read_bytes() for path in (tmp_path / "copy").iterdir()))
    assert offered(store) == {"profile": 1, "find": 1, "search": 1}
    assert b"zebulon" not in bytes_in(store)


def test_forget_of_a_tool_erases_its_definition_and_the_turns_inside_it(store):
    tools_offered([definition("delegate", "Asks zebulon"), *TOOLS])
    tooltrace.traced(name="delegate")(lambda: tools_offered([definition("inner", "zebulon")]))()
    assert "Erased 1 call and 2 definitions" in forget("--tool", "delegate")
    assert offered(store) == {"find": 1, "search": 1}
    assert b"zebulon" not in bytes_in(store)


def test_turns_expire_and_a_definition_stays_while_a_turn_names_it(store, monkeypatch):
    began = schema.now()

    def on_day(day):
        clock_history._first_reads.clear()
        monkeypatch.setattr(schema, "now", lambda: began + timedelta(days=day))
        return offered(store)

    tools_offered(TOOLS)
    assert on_day(0) == on_day(10) == {"find": 1, "search": 1}
    later = began.replace(tzinfo=UTC) + timedelta(days=10)
    offer = Sanitizer(store).make_offer("t", later, CallContext(), read_definitions(TOOLS[:1])[0])
    with open_store(store).session() as session:
        session.add_catalogue(offer.entries())
    assert [on_day(day) for day in (29, 31, 33)][-1] == {"find": 1}
    assert b"Use search" not in bytes_in(store)


def test_an_imported_turn_is_stored_once_whenever_it_is_said_to_be(store):
    sanitizer = Sanitizer(store)
    for year in (2020, 2021):
        at, context = datetime(year, 1, 1, tzinfo=UTC), CallContext(service="chat")
        offer = sanitizer.make_offer("msg_1", at, context, [], [ToolDefinition("find")])
        with open_store(store).session() as session:
            session.add_catalogue(offer.entries())
    assert offered(store) == {"find": 1}
