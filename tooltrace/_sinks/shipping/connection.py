"""Keeps an HTTP connection to one URL open. It verifies TLS, and follows no redirect.

It does without `requests`: importing that before gevent has patched `ssl` would break every
`https` request of the host's.
"""

from base64 import b64encode
from http.client import HTTPConnection, HTTPSConnection
from urllib.parse import unquote, urlsplit

from tooltrace._http import tls_context
from tooltrace._sinks import proxies

_TIMEOUT_SECONDS: float | None = 10
_MAX_REPLY_BYTES = 2**16


class KeepAliveConnection:
    """Posts to one URL over a kept-alive connection, through a proxy if one is set."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        proxy = proxies.proxy_for(url)
        self._proxy = urlsplit(proxy if "://" in proxy else f"//{proxy}") if proxy else None
        self._open: HTTPConnection | None = None

    def post(self, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        """Post `body`, and return the reply's status and the start of its body."""
        was_open = self._open is not None
        try:
            return self._post(body, headers)
        except TimeoutError:
            raise
        except OSError:
            if not was_open:
                raise
        # The server closes a connection that has been idle for a while.
        return self._post(body, headers)

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    def _post(self, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        """Make one request, and close the connection unless its reply was read to the end."""
        connection = self._open = self._open or self._connect()
        target, is_reusable = self._url.path, False
        if self._proxy and self._url.scheme == "http":
            target, headers = self._url.geturl(), headers | self._proxy_headers()
        try:
            connection.request("POST", target, body, headers)
            with connection.getresponse() as reply:
                content = reply.read(_MAX_REPLY_BYTES)
                is_reusable = reply.isclosed()
            return reply.status, content
        finally:
            if not is_reusable:
                self.close()

    def _connect(self) -> HTTPConnection:
        """Return a new connection to the URL's host, or to its proxy."""
        place = (self._proxy or self._url).netloc.rpartition("@")[2]
        if self._url.scheme == "http":
            return HTTPConnection(place, timeout=_TIMEOUT_SECONDS)
        connection = HTTPSConnection(place, timeout=_TIMEOUT_SECONDS, context=tls_context())
        if self._proxy:
            connection.set_tunnel(self._url.netloc, headers=self._proxy_headers())
        return connection

    def _proxy_headers(self) -> dict[str, str]:
        if not (self._proxy and self._proxy.username):
            return {}
        secret = unquote(f"{self._proxy.username}:{self._proxy.password or ''}")
        return {"Proxy-Authorization": f"Basic {b64encode(secret.encode()).decode()}"}
