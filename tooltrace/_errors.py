"""Reports mistakes that the user can put right."""

from importlib.util import find_spec


class InputError(ValueError):
    """A bad setting, argument, file or store. The message is one line that names the cause."""


def require_extra(extra: str, *modules: str) -> None:
    """Refuse, naming the extra to install, unless all of `modules` can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(f"{module} is not installed: add the extra agent-tooltrace[{extra}]")
