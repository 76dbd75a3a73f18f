"""`tooltrace board` serves the Streamlit board."""

import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Callable

import click

from tooltrace import _config
from tooltrace._errors import InputError, require_extra

_DESKTOP_VARIABLES = {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"}


@click.command("board")
@click.option(
    "--store",
    metavar="STORE",
    help="A store's folder or ClickHouse URL.  [default: the one being written]",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(1, 65535), default=8501, show_default=True)
@click.option(
    "--no-auth",
    is_flag=True,
    help="Serve other machines without TOOLTRACE_BOARD_PASSWORD or a Streamlit login.",
)
def command(store: str | None, host: str, port: int, no_auth: bool) -> None:
    """Show tool health in the browser."""
    serve_board(_config.store_location(store), host, port, open_browser=False, no_auth=no_auth)


def check_port_free(host: str, port: int) -> None:
    """Refuse an address that the board could not listen on."""
    _listen(host, port).close()


def _print_address(url: str) -> None:
    click.echo(f"The board is at {url}  (Ctrl-C stops it)")


def serve_board(
    store_location: _config.StoreLocation,
    host: str,
    port: int,
    *,
    open_browser: bool,
    no_auth: bool = False,
    on_ready: Callable[[str], None] = _print_address,
) -> None:
    """Serve the board from this process, and return after Ctrl-C or SIGTERM.

    `on_ready` gets the board's URL.
    """
    require_extra("dashboard", "streamlit", "jinja2")
    from tooltrace._cli._reading import open_session
    from tooltrace._store import open_store

    # The package is mapped here on installing, which mypy cannot follow.
    from tooltrace.dashboard._server import prepare, serve  # type: ignore[import-not-found]

    store = open_store(store_location)
    _, (address, _) = _resolve(host, port)
    # Check the protection before listening, so that a board that is refused is never reachable.
    access = prepare(host, address, port, no_auth=no_auth)
    with _listen(host, port) as listener:
        # A store that cannot be read is refused here, and not on every page.
        with open_session(store):
            pass
        url_host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://[{url_host}]:{port}" if ":" in url_host else f"http://{url_host}:{port}"

        def announce() -> None:
            on_ready(url)
            if open_browser:
                _open_browser(url)

        serve(store, listener, access, announce)


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple[str, int]]:
    """Return the address family and socket address for a host, preferring IPv4."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--host must be an address or a known name, not {host!r}") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, (str(address[0]), port)


def _listen(host: str, port: int) -> socket.socket:
    family, address = _resolve(host, port)
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise InputError(
            f"the board cannot listen on {host}, port {port}: {cause}. Choose another port"
        ) from None


def _open_browser(url: str) -> None:
    # With no desktop, a text browser would take over the terminal.
    if sys.platform in ("win32", "darwin") or _DESKTOP_VARIABLES & os.environ.keys():
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
