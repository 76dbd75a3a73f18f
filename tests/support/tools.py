"""LangChain tools for tests."""

from langchain_core.tools import StructuredTool, tool

THREAD = {"configurable": {"thread_id": "thread-1"}}


@tool
def echo(text: str) -> str:
    """Say it back."""
    return text


def both_ways(function, **options):
    """Return a tool with a native async body too, so that `ainvoke` takes the async path."""
    made = StructuredTool.from_function(function, description="A tool.", **options)

    async def coroutine(*args, **kwargs):
        return function(*args, **kwargs)

    made.coroutine = coroutine
    return made


def failing(times, error=ConnectionError, **options):
    """Return a tool named fetch that raises on its first `times` runs."""
    runs = []

    def fetch(url: str = "a") -> str:
        runs.append(url)
        if len(runs) <= times:
            raise error(f"failure {len(runs)}")
        return "page"

    return both_ways(fetch, **options)
