"""The interface of a destination, and the HTTP requests of webhooks and heartbeats.

An address holds a secret, so no part of it is ever shown.
"""

import re
import ssl
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from base64 import b64encode
from http.client import HTTPException
from urllib.parse import quote, unquote, urlsplit

from tooltrace._errors import InputError
from tooltrace._http import open_without_redirects
from tooltrace._services.watch.messages import Notification
from tooltrace._services.watch.replies import refusal_reason

TIMEOUT_SECONDS = 10
_MAX_REPLY_BYTES = 1 << 20


class DeliveryError(Exception):
    """The message did not arrive. The text says why, and is safe to log."""


class Destination(ABC):
    """A place that messages are sent to. `name` stands for its address in logs and errors."""

    # A pager keeps an incident open until it gets a "resolved" message with the same `incident`.
    is_pager = False

    def __init__(self, address: str, name: str) -> None:
        self.address = address
        self.name = name

    @abstractmethod
    def send(self, message: Notification) -> None:
        """Deliver the message, or raise DeliveryError."""


class Endpoint:
    """The URL of a webhook or a heartbeat. A password in it is sent as basic authentication."""

    def __init__(self, address: str, name: str) -> None:
        """Validate the address. An error quotes `name`, and never the address."""
        self._headers = {"Content-Type": "application/json", "User-Agent": "tooltrace"}
        try:
            parts = urlsplit(address)
            if not parts.hostname or parts.port == 0 or re.search(r"[\s\x00-\x1f]", address):
                raise ValueError
            if parts.scheme not in ("http", "https"):
                raise ValueError
            host = parts.netloc.rpartition("@")[2].encode("idna").decode()
            url = parts._replace(netloc=host).geturl()
            self._url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
        except ValueError:
            raise InputError(f"{name} is not a valid http or https address") from None
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"

    def request(self, body: bytes | None = None) -> None:
        """POST the JSON body, or GET if there is none. Any refusal is a DeliveryError."""
        request = urllib.request.Request(self._url, body, self._headers)
        try:
            with open_without_redirects(request, TIMEOUT_SECONDS) as reply:
                reason = refusal_reason(reply.status, reply.read(_MAX_REPLY_BYTES))
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            # A certificate's error names the host, which may be the secret.
            is_safe = isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError)
            said = getattr(cause, "strerror", None) if is_safe else None
            raise DeliveryError(said or type(cause).__name__) from None
        if reason:
            raise DeliveryError(reason)
