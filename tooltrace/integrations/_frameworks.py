"""The frameworks that `instrument()` records."""

from collections.abc import Iterable
from typing import NamedTuple

from tooltrace._errors import InputError


class Framework(NamedTuple):
    # As in `skip_integrations`.
    name: str
    # Ours, in this package. It has a `_hooks` to install.
    module: str
    distribution: str
    # The oldest and the newest release that the tests have run on.
    tested: tuple[str, str]
    # The module whose import shows that the framework is in use.
    trigger: str
    # One that tells it from a program's own module of that name.
    proof: str | None = None

    def versions(self) -> str:
        return " to ".join(dict.fromkeys(self.tested))


FRAMEWORKS = (
    Framework(
        "langchain", "langchain", "langchain-core", ("1.1", "1.9"), "langchain_core.tools.base"
    ),
    Framework("mcp", "mcp", "mcp", ("2.4", "2.4"), "mcp", "mcp.shared.exceptions"),
    Framework("mcp", "_fastmcp_client", "fastmcp", ("4.2", "4.2"), "fastmcp.client.client"),
    Framework("fastmcp", "fastmcp", "fastmcp", ("4.2", "4.2"), "fastmcp.server.server"),
    Framework(
        "openai_agents",
        "openai_agents",
        "openai-agents",
        ("0.28", "0.28"),
        "agents",
        "agents.model_settings",
    ),
    Framework("pydantic_ai", "pydantic_ai", "pydantic-ai-slim", ("2.82", "2.82"), "pydantic_ai"),
)


def require_known(names: Iterable[str]) -> None:
    known = sorted({framework.name for framework in FRAMEWORKS})
    for name in names:
        if name not in known:
            raise InputError(f"skip_integrations takes {', '.join(known)}, not {name!r}")


def describe_support(distribution: str) -> str:
    found = (framework for framework in FRAMEWORKS if framework.distribution == distribution)
    return next((f" (tested with {framework.versions()})" for framework in found), "")
