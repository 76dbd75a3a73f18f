"""The frameworks that `instrument()` records."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from tooltrace._errors import InputError
from tooltrace._guard import warn_once

_LATEST = 9999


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
    # Where each generation of a framework has a module: the major versions that are this one's.
    majors: range | None = None

    def versions(self) -> str:
        return " to ".join(dict.fromkeys(self.tested))

    def is_for_installed_version(self) -> bool:
        if self.majors is None:
            return True
        # A frozen program may have no metadata, and is taken to be recent.
        major = (installed_version(self.distribution) or "").partition(".")[0]
        return (int(major) if major.isdigit() else _LATEST) in self.majors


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


def installed_version(distribution: str) -> str | None:
    from importlib import metadata  # It is slow to import, and few programs get here.

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def warn_of_version(distribution: str, cause: str) -> None:
    """Say once that the program uses something that is not recorded, and what to do about it."""
    version = installed_version(distribution)
    installed = f"{distribution} {version}" if version else f"this version of {distribution}"
    tested = sorted({f.versions() for f in FRAMEWORKS if f.distribution == distribution})
    install = f"Install {distribution} {' or '.join(tested)}, upgrade" if tested else "Upgrade"
    warn_once(
        distribution,
        f"{installed} is not fully covered, so its tool calls may be missed or recorded less "
        f"exactly. {install} tooltrace, or put @tooltrace.traced on your tools.",
    )
    logging.getLogger("tooltrace").debug("tooltrace: in %s, %s", installed, cause)
