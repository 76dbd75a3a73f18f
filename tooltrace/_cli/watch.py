"""`tooltrace watch`: sends a message when a problem opens, and another when it ends."""

import os
import secrets
import signal
import sys
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from threading import Event
from typing import Any, NamedTuple, TypeVar

import click

from tooltrace import _config
from tooltrace._analysis.finding import SEVERITIES, Severity
from tooltrace._analysis.scope import Scope
from tooltrace._cli._terminal import local_time, print_lines, print_note
from tooltrace._config.times import AmbiguousError, parse_duration
from tooltrace._errors import InputError
from tooltrace._services.watch import messages
from tooltrace._services.watch.delivery import DeliveryError, Destination, Endpoint
from tooltrace._services.watch.destinations import NOTIFY_VARIABLE, Printer, parse_destinations
from tooltrace._services.watch.watcher import Watcher, WatchResult
from tooltrace._store import open_source

_Command = TypeVar("_Command", bound=Callable[..., None])
HEARTBEAT_VARIABLE = "TOOLTRACE_HEARTBEAT"
_OPTIONS = (
    click.option(
        "--notify",
        multiple=True,
        metavar="URL",
        help="A webhook or an Apprise URL; may be repeated.  "
        f"[default: {NOTIFY_VARIABLE}, or print]",
    ),
    click.option(
        "--min-severity",
        type=click.Choice(SEVERITIES, case_sensitive=False),
        default="high",
        show_default=True,
        help="The least severe finding to send.",
    ),
    click.option(
        "--every", metavar="TIME", default="30s", show_default=True, help="How often to check."
    ),
    click.option(
        "--heartbeat",
        metavar="URL",
        help=f"Request this after each good check.  [default: {HEARTBEAT_VARIABLE}]",
    ),
    click.option("--board-url", metavar="URL", help="The board's address, for links in messages."),
    click.option("--service", metavar="NAME", help="Watch only this service."),
    click.option("--tool", metavar="NAME", help="Watch only this tool."),
    click.option(
        "--where", multiple=True, metavar="KEY=VALUE", help="Watch only calls with this value."
    ),
)


class WatchOptions(NamedTuple):
    """The options that `watch` shares with `serve --watch`."""

    notify: tuple[str, ...]
    min_severity: Severity
    every: str
    heartbeat: str | None
    board_url: str | None
    service: str | None
    tool: str | None
    where: tuple[str, ...]


def watch_options(command: _Command) -> _Command:
    """Decorate a command with an option for each field of `WatchOptions`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


# A stray argument is likely an address, which click's own refusal would print.
@click.command("watch", context_settings={"allow_extra_args": True})
@watch_options
@click.option("--once", is_flag=True, help="Check once and exit, for cron.")
@click.option("--test", "is_test", is_flag=True, help="Send a test message and exit.")
@click.option(
    "--store",
    metavar="STORE",
    help="A folder, or a server's or ClickHouse's URL.  [default: the one being written]",
)
def command(once: bool, is_test: bool, store: str | None, **given: Any) -> None:
    """Send a message when a tool breaks, and another when it recovers."""
    if click.get_current_context().args:
        raise InputError("watch takes no arguments: put --notify before each address")
    options = WatchOptions(**given)
    if is_test:
        sys.exit(_send_test(_destinations(options), _board_url(options)))
    if once:
        done = _ConfiguredWatcher(store, options, tolerated_failures=0).check()
        if done.unreadable:
            raise InputError(done.unreadable)
        sys.exit(1 if done.undelivered else 0)
    watch_until_stopped(store, options, print_note)


def watch_until_stopped(
    store: str | None, options: WatchOptions, on_ready: Callable[[str], None]
) -> None:
    """Watch until SIGTERM. `on_ready` gets a line for the user once the options are accepted."""
    # One failed check may be a restart of the database, or an agent that is just starting.
    watch = _ConfiguredWatcher(store, options, tolerated_failures=1)
    # Finish the check before stopping, or a sent message could go unrecorded and be repeated.
    stop = Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    on_ready(watch.description)
    unreadable = None
    while not stop.is_set():
        started = time.monotonic()
        earlier, unreadable = unreadable, watch.check().unreadable
        if unreadable != earlier:
            _log(f"Cannot read the store: {unreadable}" if unreadable else "The store is readable.")
        # However slow a check is, other readers get their turn at the store.
        spent = time.monotonic() - started
        stop.wait(max(watch.seconds - spent, min(spent, watch.seconds)))


class _ConfiguredWatcher:
    """A watcher and its heartbeat, built from the command's options."""

    def __init__(
        self, store: str | None, options: WatchOptions, *, tolerated_failures: int
    ) -> None:
        self.seconds = _parse_interval(options.every)
        board_url, destinations = _board_url(options), _destinations(options)
        address = (options.heartbeat or os.environ.get(HEARTBEAT_VARIABLE, "")).strip()
        self._heartbeat = Endpoint(address, "the heartbeat") if address else None
        self._heartbeat_failure: str | None = None
        _config.load()
        source = open_source(_config.store_location(store))
        self._watcher = Watcher(
            source,
            destinations or [Printer(partial(print_lines, aside=False))],
            filters=Scope.parse(
                since=None, service=options.service, tool=options.tool, where=options.where
            ),
            min_severity=options.min_severity,
            board_url=board_url,
            log=_log,
            tolerated_failures=tolerated_failures,
        )
        names = ", ".join(destination.name for destination in destinations) or "this terminal"
        self.description = f"Watching {source} every {self.seconds:g} s. Messages go to {names}."

    def check(self) -> WatchResult:
        """Run one check, and send the heartbeat if the check fully succeeded."""
        done = self._watcher.run_once()
        # A watcher that cannot deliver its messages is no better than a dead one.
        if self._heartbeat and not (done.unreadable or done.undelivered):
            self._send_heartbeat(self._heartbeat)
        return done

    def _send_heartbeat(self, heartbeat: Endpoint) -> None:
        """Request the heartbeat's URL. Log only when it starts or stops failing."""
        earlier, self._heartbeat_failure = self._heartbeat_failure, None
        try:
            heartbeat.request()
        except DeliveryError as error:
            self._heartbeat_failure = str(error)
        if (failure := self._heartbeat_failure) != earlier:
            _log(f"The heartbeat failed: {failure}." if failure else "The heartbeat works again.")


def _destinations(options: WatchOptions) -> list[Destination]:
    return parse_destinations(options.notify or os.environ.get(NOTIFY_VARIABLE, "").split())


def _board_url(options: WatchOptions) -> str | None:
    return options.board_url and messages.parse_board_url(options.board_url)


def _send_test(destinations: list[Destination], board_url: str | None) -> int:
    """Test every destination, and return the command's exit code."""
    if not destinations:
        raise InputError(f"--test needs somewhere to send to: give --notify or {NOTIFY_VARIABLE}")
    passed = [_test_destination(destination, board_url) for destination in destinations]
    return 0 if all(passed) else 1


def _test_destination(destination: Destination, board_url: str | None) -> bool:
    """Send a test message, resolve it at a pager, and return whether all of that worked."""
    incident = secrets.token_hex(12)
    failure = _try_to_send(
        destination, messages.delivery_test(board_url)._replace(incident=incident)
    )
    if failure:
        print_note(f"Could not tell {destination.name}: {failure}.")
    else:
        print_note(f"Sent a test message to {destination.name}.")
    if not destination.is_pager:
        return not failure
    # A trigger whose reply was lost may have opened an incident, so it is resolved too.
    left_open = _try_to_send(
        destination, messages.delivery_test_resolved()._replace(incident=incident)
    )
    if failure:
        return False
    if left_open:
        print_note(f"Could not resolve the test incident at {destination.name}: {left_open}.")
        print_note("It is still open, so close it there.")
    else:
        print_note(f"Resolved the test incident at {destination.name}.")
    return not left_open


def _try_to_send(destination: Destination, message: messages.Notification) -> DeliveryError | None:
    """Send the message, and return the error if that failed."""
    try:
        destination.send(message)
    except DeliveryError as error:
        return error
    return None


def _parse_interval(text: str) -> float:
    """Return `--every` in seconds."""
    is_number = text.strip().replace(".", "", 1).isdecimal()
    try:
        # A number alone is seconds, as for `sleep`.
        seconds = parse_duration(f"{text}s" if is_number else text).total_seconds()
    except AmbiguousError as doubt:
        raise InputError(f"--every {text!r} {doubt}") from None
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86_400:
        raise InputError(f"--every must be a time such as 30s or 5m, up to 24h, not {text!r}")
    return seconds


def _log(line: str) -> None:
    print_note(f"{local_time(datetime.now(UTC))}  {line}")
