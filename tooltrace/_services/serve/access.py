"""Who may use the server: the holder of its token or, without one, programs on this machine."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping

from starlette.exceptions import HTTPException

from tooltrace._config import SERVE_TOKEN_VARIABLE as TOKEN_VARIABLE
from tooltrace._config.tokens import token_from_variable
from tooltrace._errors import InputError
from tooltrace._store import queries

READ_TOKEN_VARIABLE = queries.TOKEN_VARIABLE
NEEDS_TOKEN = "a valid bearer token is required"
# No public DNS can answer for these names. Docker Desktop's containers reach the host's loopback
# as host.docker.internal.
_LOCAL_NAMES = ("localhost", "host.docker.internal")
_HOST_HEADER = re.compile(r"(?:\[([^\]]+)\]|([^:]+))(?::\d+)?")


def configured_token() -> str | None:
    return token_from_variable(TOKEN_VARIABLE)


def configured_read_token() -> str | None:
    """Return the readers' token, if it is set. Refuse a token that equals the writers'."""
    token = token_from_variable(READ_TOKEN_VARIABLE)
    if token is not None and token == configured_token():
        raise InputError(
            f"{READ_TOKEN_VARIABLE} must differ from {TOKEN_VARIABLE}, "
            "or every program that writes could read all calls"
        )
    return token


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Open a listening socket. Refuse any address but loopback unless there is a token."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if token is None and not _is_loopback(str(address[0])):
            raise InputError(
                f"other machines can reach {host}: set {TOKEN_VARIABLE} to a secret, "
                "which they must send as a bearer token"
            )
        listener = socket.create_server(address, family=family)
        # Connections inherit this. Without it, a reply with a body takes 40 ms longer.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"cannot listen on {host}, port {port}: {cause}") from None


def authorize(headers: Mapping[str, str], token: str | None) -> None:
    """Raise HTTPException unless a request with these headers may send calls or read metrics.

    A server without a token accepts local programs, but not web pages in a local browser.
    """
    if token is not None:
        if not is_bearer_of(token, headers.get("authorization", "")):
            raise HTTPException(401, NEEDS_TOKEN, {"WWW-Authenticate": "Bearer"})
        return
    # Browsers send the page's origin with every POST, and other programs do not.
    if "origin" in headers:
        raise HTTPException(403, "web pages may not use this server")
    # This stops DNS rebinding: a page whose name resolves to loopback still sends that name.
    named = _HOST_HEADER.fullmatch(headers.get("host", "").lower())
    host = named[1] or named[2] if named else ""
    if host not in _LOCAL_NAMES and not _is_loopback(host):
        raise HTTPException(403, f"address this server as localhost, or set {TOKEN_VARIABLE}")


def authorize_reader(headers: Mapping[str, str], read_token: str | None) -> None:
    """Raise HTTPException unless the request has the read token.

    Answers hold recorded content, so even a local request needs the token.
    """
    if read_token is None:
        raise HTTPException(403, f"it answers no queries: start it with {READ_TOKEN_VARIABLE} set")
    if not is_bearer_of(read_token, headers.get("authorization", "")):
        refusal = f"{READ_TOKEN_VARIABLE} is not the one that the server has"
        raise HTTPException(401, refusal, {"WWW-Authenticate": "Bearer"})


def is_bearer_of(token: str, authorization: str) -> bool:
    """Return whether an Authorization header carries the token, comparing in constant time."""
    scheme, _, given = authorization.partition(" ")
    matches = hmac.compare_digest(given.strip().encode(), token.encode())
    return matches and scheme.lower() == "bearer"


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False
