"""Sets up a `requests` session so that its requests look nothing up in the system's settings.

On macOS the look-up of a proxy calls a system framework, which can crash a forked child. So each
address is looked up once, and a child that was not handed the answer reads only the environment.
"""

import os
from functools import cache
from typing import TYPE_CHECKING

from tooltrace._sinks.forking import in_forked_child

if TYPE_CHECKING:
    from requests import Session

_is_forked = False


def prepare(session: "Session", url: str) -> "Session":
    """Give `session` the proxy and the certificate authorities that apply to `url`."""
    if session.trust_env:
        session.trust_env = False
        session.proxies = proxies_for(url) | dict(session.proxies)
        if session.verify is True:
            bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
            session.verify = bundle or True
    return session


@cache
def proxies_for(url: str) -> dict[str, str]:
    """Return the proxies for `url`, by scheme."""
    from urllib.request import getproxies_environment

    from requests.utils import get_environ_proxies

    # Python asks the system only if the environment names no proxy.
    if _is_forked and not getproxies_environment():
        return {}
    return get_environ_proxies(url)


def _note_fork() -> None:
    global _is_forked
    _is_forked = True


in_forked_child(_note_fork)
