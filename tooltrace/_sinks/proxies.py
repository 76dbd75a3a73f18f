"""Looks up the proxy for an address in a way that is safe after a fork.

On macOS the look-up calls a system framework, which can crash a forked child. So each address is
looked up once, and a child that was not handed the answer reads only the environment.
"""

import os
from functools import cache
from typing import TYPE_CHECKING
from urllib import request
from urllib.parse import urlsplit

from tooltrace._sinks import forking

if TYPE_CHECKING:
    from requests import Session


@cache
def proxy_for(url: str) -> str | None:
    """Return the URL of the proxy through which to reach `url`, if there is one."""
    address = urlsplit(url)
    if not _may_look_up() or request.proxy_bypass(address.netloc):
        return None
    return request.getproxies().get(address.scheme)


def prepare_session(session: "Session", url: str) -> None:
    """Set a session's proxies and CA bundle for `url`, so that no request looks them up."""
    if session.trust_env:
        session.trust_env = False
        session.proxies = _proxies_of_requests(url) | dict(session.proxies)
        if session.verify is True:
            bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
            session.verify = bundle or True


@cache
def _proxies_of_requests(url: str) -> dict[str, str]:
    """Return the proxies by the rules of `requests`, which the host's own exporters follow too."""
    from requests.utils import get_environ_proxies

    return get_environ_proxies(url) if _may_look_up() else {}


def _may_look_up() -> bool:
    """Say whether looking up a proxy is safe in this process."""
    # Python asks the system only if the environment names no proxy.
    return not forking.is_forked_child or bool(request.getproxies_environment())
