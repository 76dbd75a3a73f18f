"""What only one of these frameworks does."""

import asyncio

import pytest
from claude_agent_sdk import PermissionResultDeny
from google.adk.tools.agent_tool import AgentTool
from llama_index.core.agent.workflow import AgentWorkflow

import tooltrace
from support.agent_frameworks import (
    DRIVERS,
    CrewAI,
    CrewAIWithActions,
    GoogleADK,
    LlamaIndex,
    adk_agent,
    llama_agent,
    play_claude,
)
from support.situations import ORDER, cell_for, expected_cell, finder

BASIC_ROWS = ["Returns a result", "Raises `KeyError`", "Invented name", "A person rejects"]


@pytest.fixture(autouse=True)
def instrumented(outputs):
    tooltrace.instrument()


@pytest.mark.parametrize("name", ["Google ADK", "CrewAI", "LlamaIndex", "Strands"])
def test_calls_of_one_turn_do_not_retry_each_other(name, outputs):
    together = [ORDER, ("find", {"order": 8})]
    DRIVERS[name]().run([finder("Error: busy", "Error: busy")], together)
    assert [(r.outcome, r.retry_of) for r in outputs.records()] == [("error", None)] * 2


class TestCrewAI:
    @pytest.mark.parametrize("row", BASIC_ROWS)
    def test_actions_written_as_text(self, row, outputs):
        # CrewAI tries an action that raises again by itself.
        cell = cell_for(row, CrewAIWithActions(), outputs)
        assert cell.split()[0] == expected_cell(row, "CrewAI").split()[0]
        assert len(outputs.records()) == 1

    @pytest.mark.parametrize("row", BASIC_ROWS)
    @pytest.mark.parametrize("kind", [CrewAI, CrewAIWithActions])
    def test_the_former_executor(self, kind, row, outputs):
        former = pytest.importorskip("crewai.agents.crew_agent_executor")
        driver = kind()
        driver.agent_options = {"executor_class": former.CrewAgentExecutor}
        assert cell_for(row, driver, outputs).split()[0] == expected_cell(row, "CrewAI").split()[0]
        assert len(outputs.records()) == 1

    def test_its_cache(self, outputs):
        CrewAI().run([finder("shipped")], ORDER, ORDER, cache=True)
        assert [(r.outcome, r.cache_hit) for r in outputs.records()] == [("ok", None), ("ok", True)]


class TestGoogleADK:
    @pytest.mark.parametrize(
        ("answer", "recorded"),
        [({"status": "shipped"}, ("ok", True)), ({"error": "Not today."}, ("denied", None))],
    )
    def test_a_callback_answers_in_the_tools_place(self, answer, recorded, outputs):
        GoogleADK().run([finder()], ORDER, before_tool_callback=lambda **_: answer)
        assert (outputs.one().outcome, outputs.one().cache_hit) == recorded

    def test_a_missing_argument(self, outputs):
        GoogleADK().run([finder()], ("find", {}))
        assert (outputs.one().outcome, outputs.one().invalid_fields) == ("invalid_args", ("order",))

    def test_an_agent_inside_a_tool_stays_in_its_conversation(self, outputs):
        helper = AgentTool(adk_agent([finder("shipped")], ORDER, name="helper"))
        GoogleADK().run([], ("helper", {"request": "Find it."}), ready=[helper])
        outer, inner = outputs.records()
        assert (inner.parent_id, inner.conversation_id, inner.agent) == (outer.id, "chat", "helper")


def test_a_llama_index_workflow_of_agents(outputs):
    hand_over = ("handoff", {"to_agent": "packer", "reason": "It knows."})
    agents = [llama_agent([], hand_over), llama_agent([finder("shipped")], ORDER, name="packer")]
    asyncio.run(LlamaIndex().play(AgentWorkflow(agents, root_agent="clerk")))
    assert [(r.agent, r.tool, r.outcome) for r in outputs.records()] == [
        ("clerk", "handoff", "ok"),
        ("packer", "find", "ok"),
    ]


class TestClaudeCodesOwnTools:
    def test_a_subagents_calls_are_nested_and_their_durations_inferred(self, outputs):
        async def script(cli):
            task = cli.use("Task", {"subagent_type": "tester", "prompt": "Run the tests."})
            cli.answer(cli.use("Bash", {"command": "make"}, task), "Exit code 2", True, task)
            cli.answer(task, "They fail.")
            cli.finish()

        asyncio.run(play_claude(script))
        task, bash = outputs.records()
        assert (task.outcome, bash.outcome) == ("ok", "error")
        assert (bash.parent_id, bash.agent, bash.duration_inferred) == (task.id, "tester", True)

    def test_a_refusal_and_a_call_that_is_never_answered(self, outputs):
        async def refuse(*_):
            return PermissionResultDeny()

        async def script(cli):
            call_id = cli.use("Write", {"file_path": "a"})
            await cli.ask("can_use_tool", tool_name="Write", input={}, tool_use_id=call_id)
            cli.answer(call_id, "Not today.", True)
            cli.use("mcp__shop__find", {"order": 7})
            cli.finish()

        asyncio.run(play_claude(script, can_use_tool=refuse))
        assert [(r.outcome, r.mcp_server) for r in outputs.records()] == [
            ("denied", None),
            ("cancelled", "shop"),
        ]
