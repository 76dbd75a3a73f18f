"""Finds out which of an integration's hooks the installed framework lacks, for `doctor`.

That takes importing the framework, and some frameworks contact their makers when they are imported.
So the check runs in a process of its own, in which Python's sockets refuse every address.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module

from tooltrace.integrations._frameworks import Framework

_TIMEOUT_SECONDS = 60
_NETWORK_EVENTS = ("socket.connect", "socket.send", "socket.getaddrinfo", "socket.gethostby")
# A framework may print too, so the answer is the line that starts with this.
_ANSWER = "tooltrace-missing-hooks "


def missing_hooks(parts: Sequence[Framework]) -> list[str] | None:
    """Return what these integration modules cannot hook, or None if the check itself failed."""
    # With -P, a program's own `agents.py` in the working folder is not run in a framework's place.
    command = [sys.executable, "-P", "-m", __name__, json.dumps(parts)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    _, found, answer = done.stdout.decode(errors="replace").rpartition(_ANSWER)
    return json.loads(answer.splitlines()[0]) if found else None


def _attach(part: Framework) -> list[str]:
    """Attach one integration module's hooks, and return the names of what is missing.

    Raise if the framework itself fails to import, since that says nothing about the hooks.
    """
    for module in filter(None, (part.trigger, part.confirmed_by)):
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            return [module]
    try:
        hooks = import_module(f"tooltrace.integrations.{part.module}")._hooks
    except (ImportError, AttributeError) as error:
        return [f"a name in {error.name}" if isinstance(error, ImportError) else str(error.name)]
    hooks.attach()
    return list(hooks.missing)


def _refuse_network(event: str, arguments: object) -> None:
    """Raise on any use of a socket. This is an audit hook."""
    if event.startswith(_NETWORK_EVENTS):
        raise OSError("tooltrace doctor imports frameworks without a network")


if __name__ == "__main__":
    sys.addaudithook(_refuse_network)
    missing = [name for row in json.loads(sys.argv[1]) for name in _attach(Framework(*row))]
    print(_ANSWER + json.dumps(list(dict.fromkeys(missing))), flush=True)
