"""Destinations that Apprise reaches: chat, e-mail and pagers."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any, NamedTuple

import requests

from tooltrace._errors import InputError, require_extra
from tooltrace._services.watch import pagers
from tooltrace._services.watch.delivery import DeliveryError, Destination
from tooltrace._services.watch.messages import OWN_LINK, Notification
from tooltrace._services.watch.replies import refusal_reason

# The hosts of the services whose own addresses Apprise recognises. Without Apprise, this list is
# what tells such an address from a webhook that wants our JSON.
_SERVICE_ADDRESS = re.compile(
    r"""https?://([^/]*[.@])?(
        hooks\.slack(-gov)?\.com | discord(app)?\.com | qyapi\.weixin\.qq\.com | ntfy\.sh
        | open\.larksuite\.com | chat\.googleapis\.com | webexapis\.com | api\.ciscospark\.com
        | logic\.azure\.\w+ | (power|apps)platform\.\w+ | inbots\.zoom\.us | api\.flock\.com
        | cliq\.zoho(cloud)?(\.\w+){1,2} | ryver\.com | guilded\.gg | fluxer\.app | kookapp\.cn
        | stackfield\.com | webhooks\.t2bot\.io | alert\.victorops\.com | api\.incident\.io
        | squadcast\.com | signals\.firehydrant\.com | api\.spike\.sh | xmatters\.com
        | api\.wpush\.cn | youlmk\.com | pushplus\.plus | push\.spug\.dev | api\.46elks\.com
        | api\.lfg\.gm | n\.tkte\.ch | developer\.lametric\.com | notica\.us | anypush\.app
        | push\.getnotifyapp\.com | qmsg\.zendee\.cn | opu\.sh | api\.nextmsg\.app
        | callmebot\.com | maker\.ifttt\.com(?=/use/)
    )(:\d+)?/""",
    re.IGNORECASE | re.VERBOSE,
)
_TITLE_MARKUP = 20


class _HttpReply(NamedTuple):
    status: int
    body: bytes


_replies: ContextVar[list[_HttpReply]] = ContextVar("replies")
_patching = threading.Lock()


def is_service_address(address: str) -> bool:
    """Return whether an http(s) address is a service's own, and not a webhook for our JSON."""
    if find_spec("apprise") is None:
        return _SERVICE_ADDRESS.match(address) is not None
    _silence_apprise()
    from apprise.plugins import url_to_dict

    try:
        return url_to_dict(address) is not None  # type: ignore[no-untyped-call]
    except ValueError:
        return False


class AppriseService(Destination):
    """A chat, e-mail or pager destination, reached through its Apprise plugin."""

    def __init__(self, address: str, number: int) -> None:
        try:
            require_extra("notify", "apprise")
        except InputError as error:
            raise InputError(f"destination {number} needs Apprise, but {error}") from None
        _silence_apprise()
        self.address = address
        if (service := self._new_service()) is None:
            raise InputError(
                f"destination {number} is neither a webhook nor a whole address that Apprise takes"
            )
        super().__init__(address, f"destination {number} ({service.service_name})")
        self._pager = pagers.pager_profile(service, self.name)
        self.is_pager = self._pager is not None

    def send(self, message: Notification) -> None:
        """Send the message, and check the HTTP replies too, since many plugins miss a refusal."""
        with _capture_replies() as replies:
            is_sent = self._notify(message)
        for reply in reversed(replies):
            # A plugin that succeeded may have met an error status on its way, as in a login.
            is_judged = not is_sent or reply.status < 400
            if is_judged and (reason := refusal_reason(reply.status, reply.body)):
                raise DeliveryError(reason)
        if not is_sent:
            raise DeliveryError("it could not be reached, or refused the message")

    def _notify(self, message: Notification) -> bool:
        """Fit the message to the service and send it. Return whether Apprise reports success."""
        from apprise import Apprise, NotifyFormat, NotifyType, OverflowMode

        service, resolves = self._new_service(), message.event == "resolved"
        if self._pager:
            assert message.incident is not None
            pagers.set_incident(service, self._pager, message.incident, resolves=resolves)
            if resolves and self._pager.addresses:
                return pagers.close_by_alias(service, self._pager, message.incident, message.text)
        body, body_format = message.body, NotifyFormat.TEXT
        if service.resolve_format(body_format) == NotifyFormat.MARKDOWN:
            body, body_format = _as_markdown(body), NotifyFormat.MARKDOWN
        if service.overflow_mode == OverflowMode.TRUNCATE:
            # Some services count the title, with a little markup, as part of the body.
            shares_room = service.title_maxlen <= 0 or service.overflow_amalgamate_title
            room = service.body_maxlen - (len(message.title) + _TITLE_MARKUP) * shares_room
            body = _truncate_before_link(body, room)
        kind = NotifyType.SUCCESS if resolves else NotifyType.FAILURE
        return bool(Apprise(service).notify(body, message.title, kind, body_format))

    def _new_service(self) -> Any:
        """Return a new Apprise plugin for the address, or None if Apprise does not accept it."""
        from apprise import Apprise, OverflowMode

        service = Apprise.instantiate(self.address)
        if service is None:
            return None
        # A message over the service's limit would be refused each time it was tried.
        if service.overflow_mode == OverflowMode.UPSTREAM:
            service.overflow_mode = OverflowMode.TRUNCATE
        # Apprise reports a failure of an optional service as a success.
        service.optional = False
        return service


def _silence_apprise() -> None:
    # Apprise logs addresses, and what services answer.
    logging.getLogger("apprise").setLevel(logging.CRITICAL + 1)


def _as_markdown(text: str) -> str:
    """Return escaped text as Markdown. Apprise's own conversion would break the board's links."""
    return OWN_LINK.sub(r"[\1](\1)", text.replace("\\", "\\\\"))


def _truncate_before_link(body: str, room: int) -> str:
    """Shorten a body to `room` characters, but keep the link on its last line."""
    text, _, last = body.rpartition("\n")
    kept = room - len(last) - len("…\n")
    if len(body) <= room or kept <= 0 or not OWN_LINK.search(last):
        return body
    # An earlier link that was cut short would lead to the wrong page.
    return re.sub(r"\[?https?://\S*\Z", "", text[:kept]) + f"…\n{last}"


@contextmanager
def _capture_replies() -> Iterator[list[_HttpReply]]:
    """Collect the HTTP replies that Apprise gets within the block, and follow no redirect.

    Many plugins read only the status, and Apprise has no hook for replies, so this wraps
    `requests` for the length of the block. Requests from other threads pass through unchanged.
    """
    with _patching:
        original = requests.Session.send

        def send(session: requests.Session, request: Any, **options: Any) -> requests.Response:
            replies = _replies.get(None)
            # Matrix finds its server through this path, where a redirect is usual.
            if replies is None or request.path_url.startswith("/.well-known/"):
                return original(session, request, **options)
            response = original(session, request, **options | {"allow_redirects": False})
            # A streamed body can be read only once, and the plugin is about to read it.
            body = b"" if options.get("stream") else response.content
            replies.append(_HttpReply(response.status_code, body))
            return response

        token = _replies.set([])
        requests.Session.send = send  # type: ignore[method-assign, assignment]
        try:
            yield _replies.get()
        finally:
            requests.Session.send = original  # type: ignore[method-assign]
            _replies.reset(token)
