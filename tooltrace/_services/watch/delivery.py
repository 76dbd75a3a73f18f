"""The interface of a destination. An address holds a secret, so no part of it is ever shown."""

from abc import ABC, abstractmethod

from tooltrace._services.watch.messages import Message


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
    def send(self, message: Message) -> None:
        """Deliver the message, or raise DeliveryError."""
