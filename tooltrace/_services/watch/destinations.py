"""Where messages go. An address holds a secret, so no part of one is ever shown."""

import logging
import re
import ssl
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from tooltrace._errors import InputError, require_extra
from tooltrace._services.watch.messages import Message

NOTIFY_VARIABLE = "TOOLTRACE_NOTIFY"
TIMEOUT_SECONDS = 10
_MAX_FINDINGS = 100


class DeliveryError(Exception):
    """The message did not arrive. The text says why, and is safe to log."""


class Destination(ABC):
    def __init__(self, address: str, name: str) -> None:
        self.address = address
        self.name = name

    @abstractmethod
    def send(self, message: Message) -> None:
        """Deliver the message, or raise DeliveryError."""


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
            urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
        except urllib.error.HTTPError as refusal:
            refusal.close()
            raise DeliveryError(f"it answered with HTTP {refusal.code}") from None
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            # A certificate's error names the host, which may be the secret.
            is_safe = isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError)
            said = getattr(cause, "strerror", None) if is_safe else None
            raise DeliveryError(said or type(cause).__name__) from None


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirected POST becomes a GET without its body, which would pass for a delivery."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class AppriseService(Destination):
    def __init__(self, address: str, number: int) -> None:
        require_extra("notify", "apprise")
        # Apprise logs addresses, and what services answer.
        logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)
        self.address = address
        if (service := self._service()) is None:
            raise InputError(
                f"destination {number} is neither an http(s) address nor one that Apprise takes"
            )
        super().__init__(address, f"destination {number} ({service.service_name})")

    def send(self, message: Message) -> None:
        from apprise import Apprise, NotifyFormat, NotifyType

        kind = NotifyType.FAILURE if message.event == "opened" else NotifyType.SUCCESS
        for service in self.services_for(message):
            if not Apprise(service).notify(
                message.body, message.title, notify_type=kind, body_format=NotifyFormat.TEXT
            ):
                raise DeliveryError("it could not be reached, or refused the message")

    def services_for(self, message: Message) -> list[Any]:
        """To PagerDuty good news would be one more incident, so it is told which ones to close."""
        if self._service().secure_protocol != "pagerduty":
            return [self._service()]
        services = []
        for incident in message.incidents or [None] * (message.event == "opened"):
            service = self._service()
            service.action = "trigger" if message.event == "opened" else "resolve"
            service.dedup = incident
            services.append(service)
        return services

    def _service(self) -> Any:
        from apprise import Apprise, OverflowMode

        service = Apprise.instantiate(self.address)
        # A message over the service's limit would be refused each time it was tried.
        if service is not None and service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.TRUNCATE
        return service


def parse_destinations(addresses: Iterable[str]) -> list[Destination]:
    return [
        (Webhook if re.match(r"(?i)https?:", address) else AppriseService)(address, number)
        for number, address in enumerate(dict.fromkeys(map(str.strip, addresses)), 1)
    ]
