"""Makes Apprise's pager plugins open and resolve an incident under a key that the watcher chooses.

By default Apprise makes the key from the title, which differs between the two messages.
"""

from importlib import import_module
from typing import Any, NamedTuple

import requests

from tooltrace._errors import InputError


class PagerProfile(NamedTuple):
    """The attributes and values that control incidents in one Apprise plugin."""

    # The plugin's attribute that holds the key.
    key: str
    # The values of the plugin's attribute `action` that open and resolve an incident.
    trigger: str = "trigger"
    resolve: str = "resolve"
    # The plugin's table of API addresses, where Apprise cannot close an alert by its key.
    addresses: str | None = None


# By the name of the plugin's class.
_PROFILES = {
    "NotifyFireHydrant": PagerProfile("dedup"),
    "NotifyGoAlert": PagerProfile("dedup", resolve="close"),
    "NotifyILert": PagerProfile("dedup"),
    "NotifyIncidentIO": PagerProfile("dedup"),
    "NotifyJira": PagerProfile("alias", "new", "close", "JIRA_API_LOOKUP"),
    "NotifyOpsgenie": PagerProfile("alias", "new", "close", "OPSGENIE_API_LOOKUP"),
    "NotifyOpsiMate": PagerProfile("dedup"),
    "NotifyPagerDuty": PagerProfile("dedup"),
    "NotifyPagerTree": PagerProfile("thirdparty", "create"),
    "NotifySIGNL4": PagerProfile("external_id"),
    "NotifySplunk": PagerProfile("entity_id", "critical", "recovery"),
    "NotifySquadcast": PagerProfile("dedup"),
}
_CANNOT_RESOLVE = {"NotifyBetterStack", "NotifySpike", "NotifyXMatters"}


def pager_profile(service: Any, name: str) -> PagerProfile | None:
    """Return the service's profile, or None if it is not a pager.

    Raise InputError for a pager whose incidents could not be both opened and resolved.
    """
    kind = type(service).__name__
    if profile := _PROFILES.get(kind):
        if service.action not in ("map", profile.trigger):
            raise InputError(f"{name} must open and resolve incidents: remove action= from its URL")
        return profile
    # Better Stack also takes logs. A later Apprise may bring pagers, which it gives a `dedup`.
    is_log = kind == "NotifyBetterStack" and service.mode == "logs"
    if (kind in _CANNOT_RESOLVE and not is_log) or "dedup" in service.template_args:
        raise InputError(
            f"{name} is a pager whose incidents tooltrace cannot resolve, so a recovery would "
            "page someone again: use another pager, or a webhook of your own"
        )
    return None


def set_incident(service: Any, profile: PagerProfile, key: str, *, resolves: bool) -> None:
    """Make the service's next message open or resolve the incident that has this key."""
    setattr(service, profile.key, key)
    service.action = profile.resolve if resolves else profile.trigger
    # These options in a URL would win over the key and the action.
    match type(service).__name__:
        case "NotifySIGNL4":
            service.status = "resolved" if resolves else "new"
        case "NotifyPagerTree":
            service.payload_extras.pop("id", None)
            service.payload_extras.pop("event_type", None)
    if profile.addresses:
        # One request for each responder would be dropped as a repeat of the first.
        service.batch_size = service.default_batch_size


def close_by_alias(service: Any, profile: PagerProfile, key: str, note: str) -> bool:
    """Close an Opsgenie or Jira alert. Apprise closes only those that it remembers opening."""
    assert profile.addresses is not None
    alerts = getattr(import_module(type(service).__module__), profile.addresses)[
        service.region_name
    ]
    payload = {"source": "tooltrace", "note": note}
    is_accepted, _ = service._fetch(
        requests.post, f"{alerts}/{key}/close", payload, {"identifierType": "alias"}
    )
    return bool(is_accepted)
