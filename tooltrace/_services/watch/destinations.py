"""Turns addresses into destinations, and implements the terminal and webhooks."""

from collections.abc import Callable, Iterable

import msgspec

from tooltrace._services.watch.apprise_services import AppriseService, is_service_address
from tooltrace._services.watch.delivery import Destination, Endpoint
from tooltrace._services.watch.messages import Notification

NOTIFY_VARIABLE = "TOOLTRACE_NOTIFY"
_MAX_FINDINGS = 100


class Printer(Destination):
    """Prints messages, for a watcher that was given no destination."""

    def __init__(self, write: Callable[[list[str]], None]) -> None:
        super().__init__("", "the terminal")
        self._write = write

    def send(self, message: Notification) -> None:
        self._write([*message.text.split("\n"), ""])


class Webhook(Destination):
    """Posts each message, with its findings, as JSON."""

    def __init__(self, address: str, number: int) -> None:
        super().__init__(address, f"destination {number} (webhook)")
        self._endpoint = Endpoint(address, self.name)

    def send(self, message: Notification) -> None:
        body = {
            "event": message.event,
            "text": message.text,
            "finding": message.findings[0] if message.findings else None,
            "findings": message.findings[:_MAX_FINDINGS],
        }
        self._endpoint.request(msgspec.json.encode(body))


def parse_destinations(addresses: Iterable[str]) -> list[Destination]:
    """Return a destination for each distinct address, numbered from 1."""
    return [
        (Webhook if _is_webhook(address) else AppriseService)(address, number)
        for number, address in enumerate(dict.fromkeys(map(str.strip, addresses)), 1)
    ]


def _is_webhook(address: str) -> bool:
    """Say whether an address is an http(s) URL that belongs to no service that Apprise knows."""
    return address.lower().startswith(("http:", "https:")) and not is_service_address(address)
