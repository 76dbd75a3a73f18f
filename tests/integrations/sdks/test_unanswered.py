"""A call that no request answers is `cancelled`, until some process does answer it."""

import asyncio
import json
from contextlib import nullcontext

import pytest

import tooltrace
from support.loops import Chat, Gemini, Responses, as_a_new_process
from support.model_api import MODEL, own_id
from support.processes import run_python, wait_for
from support.situations import ORDER
from tooltrace._rules.messages import pending_calls
from tooltrace.integrations._model_sdks import unanswered

OK, UNANSWERED = ("find", "ok", None), ("find", "cancelled", "unanswered")
IDS = pytest.mark.parametrize("new_id", [own_id, lambda: "call_0"], ids=["unique", "call_0"])


def find(order: int) -> str:
    """Find an order."""
    return f"order {order}"


def stored():
    calls = sorted(tooltrace.read().calls(), key=lambda call: call.started_at)
    return [(call.tool, call.outcome, call.outcome_rule) for call in calls]


def ask(loop, new_id=own_id, **options):
    """Have the model make one call, and return the history with its result, as it is saved."""
    loop.api.play([ORDER], new_id=new_id)
    history = [loop.user("hello")]
    said, [(id, name, _)] = asyncio.run(loop.ask(history, loop.offer({"find": find}), **options))
    history += [*said, *loop.tell([(id, name, "order 7", False)])]
    return json.loads(json.dumps(history, default=lambda held: held.model_dump(exclude_none=True)))


def answer(loop, history):
    loop.api.play()
    asyncio.run(loop.ask(history, loop.offer({"find": find})))


def test_eight_calls_of_ten_that_end_the_loop_make_a_tool_unhealthy(api, outputs):
    loop = Chat(api)
    for run in range(10):
        with tooltrace.conversation(f"run {run}", user="ann"):
            history = ask(loop, lambda: "call_0")
            if run in (3, 6):
                answer(loop, history)
    unanswered.give_up()
    assert stored() == [OK if run in (3, 6) else UNANSWERED for run in range(10)]
    last = outputs.records()[-1]
    assert (last.conversation_id, last.attributes) == ("run 9", {"user": "ann"})
    assert (last.arguments, last.model, last.duration_seconds) == ('{"order":7}', MODEL, None)
    [row], [finding] = tooltrace.read().health(), tooltrace.read().findings()
    assert row.status == "unhealthy"
    assert row.reason.startswith("The model got no result for 8 of 10 calls")
    assert finding.summary.startswith("The model got no result for 8 of 10 calls (80.0%).")
    assert "Catch the tool's exceptions" in finding.advice


@pytest.mark.parametrize("kind", [Chat, Gemini])
def test_runs_that_are_alike_in_every_byte_each_count(kind, api):
    loop = kind(api)
    for is_answered in (False, False, True, False, True):
        with as_a_new_process():
            history = ask(loop, lambda: "call_0")
        with as_a_new_process():
            if is_answered:
                answer(loop, history)
    assert stored() == [UNANSWERED, UNANSWERED, OK, UNANSWERED, OK]


@pytest.mark.parametrize(
    ("where", "new_id"), [("here", lambda: "call_0"), ("elsewhere", own_id)], ids=["here", "away"]
)
def test_a_late_answer_replaces_the_stored_record(where, new_id, api):
    loop = Chat(api)
    answer(loop, ask(loop))
    with tooltrace.conversation("chat"):
        history = ask(loop, new_id)
    unanswered.give_up()
    assert stored() == [OK, UNANSWERED]
    presumed = max(tooltrace.read().calls(), key=lambda call: call.started_at)
    with as_a_new_process() if where == "elsewhere" else nullcontext():
        answer(loop, history)
        answer(loop, history)
    assert stored() == [OK, OK]
    real = max(tooltrace.read().calls(), key=lambda call: call.started_at)
    assert (real.started_at, real.conversation_id) == (presumed.started_at, "chat")
    assert (real.output_preview, real.duration_inferred) == ("order 7", True)
    assert real.duration_seconds > 0


@IDS
def test_an_answer_that_another_worker_stored_first_stands(new_id, api):
    history = ask(loop := Chat(api), new_id)
    with as_a_new_process():
        answer(loop, history)
    assert stored() == [OK]
    unanswered.give_up()
    assert stored() == [OK]


def test_an_answer_that_a_second_process_sends_again_counts_once(api):
    answer(loop := Chat(api), history := ask(loop))
    with as_a_new_process():
        answer(loop, history)
    assert stored() == [OK]


def test_where_the_server_keeps_the_history_the_answer_gets_its_name_in_the_store(api, outputs):
    loop = Responses(api)
    told = ask(loop)[-1:]
    with as_a_new_process():
        loop.create(input=told, previous_response_id=loop.last_id)
    unanswered.give_up()
    assert "order 7" not in outputs.everything()
    [call] = tooltrace.read().calls()
    assert (call.tool, call.outcome, call.arguments) == ("find", "ok", '{"order":7}')


@pytest.mark.parametrize(
    "choice", ["auto", "required", {"type": "function", "function": {"name": "find"}}]
)
def test_a_tool_that_is_never_answered_is_structured_output(choice, api, outputs):
    ask(Chat(api), tool_choice=choice)
    unanswered.give_up()
    assert outputs.spans() == []
    assert outputs.total("tooltrace_calls_total") == 0
    assert choice == "auto" or "order" not in outputs.everything()
    assert stored() == []


def test_a_traced_tool_keeps_its_one_record_wherever_it_runs(api):
    loop, traced = Chat(api), tooltrace.traced(find)
    with as_a_new_process():
        history = ask(loop)
    with as_a_new_process():
        traced(7)
        answer(loop, history)
    assert stored() == [OK]


def test_the_choices_that_the_program_did_not_take_are_no_calls(api):
    answer(loop := Chat(api), ask(loop))
    ask(loop, n=2)
    unanswered.give_up()
    assert stored() == [OK]


def test_calls_whose_answers_are_no_longer_watched_are_not_given_up(api):
    answer(loop := Chat(api), ask(loop))
    ask(loop)
    tooltrace.uninstrument()
    unanswered.give_up()
    assert stored() == [OK]


def test_a_call_that_there_is_no_room_for_is_given_up_and_can_be_answered(api, monkeypatch):
    monkeypatch.setattr(pending_calls, "MAX_WAITING", 1)
    answer(loop := Chat(api), ask(loop))
    first, _ = ask(loop), ask(loop)
    assert stored() == [OK, UNANSWERED]
    answer(loop, first)
    assert stored() == [OK, OK]


def test_an_idle_process_gives_a_call_up_after_the_wait(api, outputs, monkeypatch):
    answer(loop := Chat(api), ask(loop))
    monkeypatch.setattr(unanswered, "_timer", None)
    monkeypatch.setattr(unanswered, "WAIT_SECONDS", 0.05)
    ask(loop)
    wait_for(lambda: outputs.total("tooltrace_calls_total", outcome="cancelled"))
    assert stored() == [OK, UNANSWERED]


def test_a_real_crash_is_recorded_at_exit_and_not_by_a_forked_child(api):
    answer(loop := Chat(api), ask(loop))
    api.play([ORDER])
    program = """
        import os, sys, openai, tooltrace.auto
        tooltrace.configure(service="test")
        client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "hello"}])
        if hasattr(os, "fork"):
            os.wait() if os.fork() else sys.exit()
        raise KeyError("gone")
    """
    run_python(program, api.url, expect=1)
    assert stored() == [OK, UNANSWERED]
