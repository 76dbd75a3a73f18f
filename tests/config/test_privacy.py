"""A privacy setting takes effect however it is typed, or else no content is recorded."""

import json
import sys

import pytest

import tooltrace
from support.processes import run
from tooltrace import _config
from tooltrace.testing import capture

MASK = "[REDACTED]"
SCRIPT = """
import tooltrace
with tooltrace.testing.capture() as records:
    for name in ("chart", "heartbeat"):
        tooltrace.traced(lambda patient_id, ward: "ok", name=name)("p-77", "north")
print([(record.service, record.tool, record.arguments) for record in records])
"""


def arguments():
    with capture() as records:
        tooltrace.traced(lambda **given: "ok")(patient_id="p-77", diagnosis="flu", ward="north")
    return records[0].arguments and json.loads(records[0].arguments)


@pytest.mark.parametrize("joint", [",", " ", ";", "; ", ", ", "\n", "，", "、"])
def test_names_may_be_separated_in_any_usual_way(monkeypatch, config_file, joint):
    expected = {"patient_id": MASK, "diagnosis": MASK, "ward": "north"}
    monkeypatch.setenv("TOOLTRACE_REDACT", f"diagnosis{joint}patient_id")
    assert arguments() == expected
    monkeypatch.delenv("TOOLTRACE_REDACT")
    config_file(f"redact = [{json.dumps(f'diagnosis{joint}patient_id')}]")
    assert arguments() == expected


def test_plain_words_in_a_list_are_one_name():
    tooltrace.configure(redact=["Patient ID"])
    assert _config.load().redact == ("Patient ID",)
    assert arguments() == {"patient_id": MASK, "diagnosis": "flu", "ward": "north"}


@pytest.mark.parametrize(
    "given",
    [
        "*_id",
        "patient_.*",
        "^patient",
        "a|b",
        r"p-\d+",
        '["patient_id"]',
        "'ward'",
        "id$",
        "/id/",
        "re:id",
        "“id”",
    ],
)
def test_a_glob_or_regex_is_refused_and_no_content_is_recorded(
    monkeypatch, config_file, warnings_logged, given
):
    for refusing in (tooltrace.configure, tooltrace.traced):
        with pytest.raises(ValueError, match="glob or regex"):
            refusing(redact=[given])
    monkeypatch.setenv("TOOLTRACE_REDACT", f"ward,{given}")
    assert arguments() is None
    assert "glob or regex" in warnings_logged[0]
    assert "no content is recorded" in warnings_logged[0]
    with pytest.raises(ValueError, match="TOOLTRACE_REDACT"):
        tooltrace.read()
    monkeypatch.delenv("TOOLTRACE_REDACT")
    config_file(f"redact = [{json.dumps(given)}]")
    assert arguments() is None


def test_code_does_not_undo_what_a_variable_keeps_private(monkeypatch):
    monkeypatch.setenv("TOOLTRACE_REDACT", "patient_id")
    tooltrace.configure(redact=["diagnosis"], capture_content=True)
    assert arguments() == {"patient_id": MASK, "diagnosis": MASK, "ward": "north"}
    monkeypatch.setenv("TOOLTRACE_CAPTURE_CONTENT", "false")
    assert arguments() is None


@pytest.mark.parametrize(
    "word", ["false", "0", "no", "None", "NULL", "disabled", '"off"', "no # later"]
)
def test_any_word_for_no_turns_the_store_off(monkeypatch, tmp_path, word):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLTRACE_STORE", word)
    tooltrace.traced(lambda: "ok")()
    assert list(tmp_path.iterdir()) == []
    assert _config.store_location(f"./{word}") == tmp_path / word


def test_a_word_for_yes_is_the_default_store(monkeypatch):
    monkeypatch.delenv("TOOLTRACE_STORE")
    default = _config.load().store
    monkeypatch.setenv("TOOLTRACE_STORE", "true")
    assert _config.load().store == default


@pytest.fixture
def started_elsewhere(tmp_path):
    """A function that runs a script from another folder, given the file in each of the two."""

    def start(beside_script, in_working_folder=None, launcher=()):
        for name, text in (("project", beside_script), ("home", in_working_folder)):
            (tmp_path / name / "jobs").mkdir(parents=True)
            if text is not None:
                (tmp_path / name / "tooltrace.toml").write_text(text)
        (script := tmp_path / "project/jobs/nightly.py").write_text(SCRIPT)
        command = sys.executable, *launcher, script
        return run(*command, cwd=tmp_path / "home", env={"TOOLTRACE_CONFIG": ""}).stdout.strip()

    return start


@pytest.mark.parametrize(
    "launcher", [(), ("-m", "tooltrace", "run"), ("-m", "cProfile", "-o", "profile")], ids=str
)
def test_the_file_beside_a_script_holds_from_any_folder(started_elsewhere, launcher):
    printed = started_elsewhere('service = "clinic"\ncapture_content = false', None, launcher)
    assert printed == str([("clinic", "chart", None), ("clinic", "heartbeat", None)])


def test_the_working_folders_file_does_not_undo_its_privacy(started_elsewhere):
    beside = 'service = "clinic"\nredact = ["patient_id"]\n[tools.heartbeat]\nrecord = false'
    printed = started_elsewhere(beside, 'service = "home"\n[tools."*"]\nredact = ["ward"]')
    assert printed == str([("home", "chart", f'{{"patient_id":"{MASK}","ward":"{MASK}"}}')])
