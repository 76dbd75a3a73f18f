"""The terminal and webhooks as destinations, and which destination an address means."""

import re
import ssl
import urllib.error
import urllib.request
from base64 import b64encode
from collections.abc import Callable, Iterable
from http.client import HTTPException
from urllib.parse import quote, unquote, urlsplit

import msgspec

from tooltrace._errors import InputError
from tooltrace._http import open_once
from tooltrace._services.watch.apprise_services import AppriseService, is_service_address
from tooltrace._services.watch.delivery import DeliveryError, Destination
from tooltrace._services.watch.messages import Message
from tooltrace._services.watch.replies import refusal_in

NOTIFY_VARIABLE = "TOOLTRACE_NOTIFY"
TIMEOUT_SECONDS = 10
_MAX_FINDINGS = 100
_MAX_REPLY_BYTES = 1 << 20


class Printer(Destination):
    def __init__(self, write: Callable[[list[str]], None]) -> None:
        super().__init__("", "the terminal")
        self._write = write

    def send(self, message: Message) -> None:
        self._write([*message.text.split("\n"), ""])


class Webhook(Destination):
    def __init__(self, address: str, number: int) -> None:
        super().__init__(address, f"destination {number} (webhook)")
        self._headers = {"Content-Type": "application/json", "User-Agent": "tooltrace"}
        try:
            parts = urlsplit(address)
            if not parts.hostname or parts.port == 0 or re.search(r"[\s\x00-\x1f]", address):
                raise ValueError
            host = parts.netloc.rpartition("@")[2].encode("idna").decode()
            url = parts._replace(netloc=host).geturl()
            self._url = quote(url, safe="%/:?#[]@!$&'()*+,;=")
        except ValueError:
            raise InputError(f"{self.name} is not a valid http or https address") from None
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"

    def send(self, message: Message) -> None:
        body = {
            "event": message.event,
            "text": message.text,
            "finding": message.findings[0] if message.findings else None,
            "findings": message.findings[:_MAX_FINDINGS],
        }
        request = urllib.request.Request(self._url, msgspec.json.encode(body), self._headers)
        try:
            with open_once(request, TIMEOUT_SECONDS) as reply:
                reason = refusal_in(reply.status, reply.read(_MAX_REPLY_BYTES))
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            # A certificate's error names the host, which may be the secret.
            is_safe = isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError)
            said = getattr(cause, "strerror", None) if is_safe else None
            raise DeliveryError(said or type(cause).__name__) from None
        if reason:
            raise DeliveryError(reason)


def parse_destinations(addresses: Iterable[str]) -> list[Destination]:
    return [
        (Webhook if _is_webhook(address) else AppriseService)(address, number)
        for number, address in enumerate(dict.fromkeys(map(str.strip, addresses)), 1)
    ]


def _is_webhook(address: str) -> bool:
    return address.lower().startswith(("http:", "https:")) and not is_service_address(address)
