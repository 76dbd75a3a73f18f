"""Each framework records the tools that it offers, once a turn, and with its calls' context."""

import asyncio

import crewai
import pytest
import strands
from crewai.tools import tool as crewai_tool
from google.adk.agents import LlmAgent
from google.adk.models import Gemini
from google.adk.runners import InMemoryRunner
from strands.models.openai import OpenAIModel

import tooltrace
from support import agent_frameworks
from support.catalogue import offered, rows, turns
from support.model_api import MODEL, ModelAPI
from support.situations import ORDER, success

DRIVERS = agent_frameworks.DRIVERS | {"CrewAI with actions": agent_frameworks.CrewAIWithActions}


def find(order: int) -> str:
    """Find an order."""
    return "shipped"


@pytest.mark.parametrize("name", DRIVERS)
def test_each_turn_has_the_tools_and_the_context_of_its_calls(name, outputs, store):
    tooltrace.instrument()
    success(DRIVERS[name]())
    call = next(call for call in outputs.records() if call.service == "test")
    found = rows(
        store,
        """SELECT tool, description LIKE '%Find an order%', schema LIKE '%order%', run_id,
            conversation_id, agent, model
        FROM turns JOIN toolsets ON toolsets.id = toolset
        JOIN definitions ON definitions.id = definition WHERE NOT is_listing""",
    )
    context = (call.run_id, call.conversation_id, call.agent, call.model)
    assert found == [(call.tool, True, True, *context)] * 2


def with_strands(api):
    model = OpenAIModel(client_args={"base_url": api.url, "api_key": "none"}, model_id=MODEL)
    strands.Agent(model, tools=[strands.tool(find)], name="clerk", callback_handler=None)("hello")


def with_crewai(api):
    model = crewai.LLM(model="openai/gpt-4o", base_url=api.url, api_key="none")
    about = {"role": "clerk", "goal": "Help.", "backstory": "None."}
    agent = crewai.Agent(llm=model, tools=[crewai_tool(find)], **about)
    task = crewai.Task(description="hello", expected_output="An answer.", agent=agent)
    crewai.Crew(agents=[agent], tasks=[task]).kickoff()


def with_adk(api):
    agent = LlmAgent(name="clerk", model=Gemini(model=MODEL, base_url=api.url), tools=[find])
    asyncio.run(InMemoryRunner(agent).run_debug("hello", quiet=True))


@pytest.mark.parametrize("run", [with_strands, with_crewai, with_adk])
def test_a_turn_that_the_sdk_sees_too_counts_once(run, outputs, store, monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "none")
    tooltrace.instrument()
    with ModelAPI() as api:
        api.play([ORDER], [ORDER])
        run(api)
    assert offered(store) == {"find": 3}
    assert {agent for _, agent, _ in turns(store)} == {"clerk"}
