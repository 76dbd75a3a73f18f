"""Lists the frameworks that `instrument()` records, and warns when a version is not covered."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from tooltrace._errors import InputError
from tooltrace._guard import warn_once


class Framework(NamedTuple):
    """One integration module, and what tells `instrument()` to install it.

    A framework has several rows if its parts can be imported separately.
    """

    # As in `skip_integrations`.
    name: str
    # The integration's module in this package. It has a `_hooks` to install.
    module: str
    distribution: str
    # The oldest and the newest release that the tests have run on.
    tested: tuple[str, str]
    # The module whose import shows that the framework is in use.
    trigger: str
    # A second module that must be loaded too, in case the program has its own named like `trigger`.
    confirmed_by: str | None = None

    def tested_range(self) -> str:
        """Return the tested releases as text, such as "0.3 to 1.9"."""
        return " to ".join(dict.fromkeys(self.tested))


FRAMEWORKS = (
    Framework(
        "langchain", "langchain", "langchain-core", ("0.3", "1.9"), "langchain_core.tools.base"
    ),
    Framework("mcp", "mcp._client_hooks", "mcp", ("1.28", "2.4"), "mcp", "mcp.shared.exceptions"),
    Framework("mcp", "mcp", "mcp", ("1.28", "2.4"), "mcp", "mcp.shared.exceptions"),
    Framework("mcp", "mcp._fastmcp_client", "fastmcp", ("2.14", "4.2"), "fastmcp.client.client"),
    Framework("fastmcp", "fastmcp", "fastmcp", ("2.14", "4.2"), "fastmcp.server.server"),
    Framework(
        "google_adk", "_agents.google_adk", "google-adk", ("2.17", "2.17"), "google.adk.runners"
    ),
    Framework("crewai", "_agents.crewai", "crewai", ("1.15", "1.15"), "crewai", "crewai.crew"),
    Framework(
        "llama_index",
        "_agents.llama_index",
        "llama-index-core",
        ("0.14", "0.14"),
        "llama_index.core.agent.workflow",
    ),
    Framework(
        "strands",
        "_agents.strands",
        "strands-agents",
        ("1.70", "1.70"),
        "strands",
        "strands.agent.agent",
    ),
    Framework(
        "claude_agent_sdk",
        "_agents.claude_agent_sdk",
        "claude-agent-sdk",
        ("0.2", "0.2"),
        "claude_agent_sdk",
        "claude_agent_sdk.types",
    ),
    Framework(
        "openai_agents",
        "openai_agents",
        "openai-agents",
        ("0.28", "0.30"),
        "agents",
        "agents.model_settings",
    ),
    Framework("pydantic_ai", "pydantic_ai", "pydantic-ai-slim", ("2.82", "2.84"), "pydantic_ai"),
    Framework("openai", "_model_sdks.openai", "openai", ("2.54", "3.76"), "openai._base_client"),
    Framework(
        "anthropic",
        "_model_sdks.anthropic",
        "anthropic",
        ("2.25", "2.25"),
        "anthropic._base_client",
    ),
    Framework(
        "anthropic",
        "_model_sdks.anthropic_runner",
        "anthropic",
        ("2.25", "2.25"),
        "anthropic.lib.tools._beta_runner",
    ),
    Framework(
        "google_genai",
        "_model_sdks.google_genai",
        "google-genai",
        ("3.12", "3.12"),
        "google.genai.models",
    ),
    Framework(
        "litellm", "_model_sdks.litellm", "litellm", ("1.114", "1.115"), "litellm", "litellm.main"
    ),
    Framework(
        "litellm",
        "_model_sdks.litellm_messages",
        "litellm",
        ("1.114", "1.115"),
        "litellm.messages.dispatch",
    ),
)


def require_known_integrations(names: Iterable[str]) -> None:
    """Raise `InputError` if a name in `skip_integrations` is no framework's."""
    known = sorted({framework.name for framework in FRAMEWORKS})
    for name in names:
        if name not in known:
            raise InputError(f"skip_integrations takes {', '.join(known)}, not {name!r}")


def installed_version(distribution: str) -> str | None:
    from importlib import metadata  # It is slow to import, and few programs get here.

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def is_older_than_major(distribution: str, major: int) -> bool:
    """Say whether the installed release is from before this major version.

    A frozen program may have no package metadata, and is then taken to be recent.
    """
    installed = (installed_version(distribution) or "").partition(".")[0]
    return installed.isdigit() and int(installed) < major


def warn_not_covered(distribution: str, cause: str) -> None:
    """Warn once that the installed version is not fully covered, and say what to do about it."""
    version = installed_version(distribution)
    installed = f"{distribution} {version}" if version else f"this version of {distribution}"
    tested = next((f.tested_range() for f in FRAMEWORKS if f.distribution == distribution), None)
    install = f"Install {distribution} {tested}, upgrade" if tested else "Upgrade"
    warn_once(
        distribution,
        f"{installed} is not fully covered, so its tool calls may be missed or recorded less "
        f"exactly. {install} tooltrace, or put @tooltrace.traced on your tools.",
    )
    logging.getLogger("tooltrace").debug("tooltrace: in %s, %s", installed, cause)
