"""Runs Streamlit inside this process.

A child process could outlive this one, and its command line would show the store's URL.
"""

import logging
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import streamlit as st
import uvicorn
from starlette.middleware import Middleware
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from streamlit.web.bootstrap import load_config_options, prepare_streamlit_environment

from tooltrace._errors import InputError
from tooltrace._store import Store

from ._access import Access
from ._app import draw_board
from ._download import download
from ._middleware import AccessMiddleware

# These win over the user's own Streamlit settings.
_OPTIONS = {
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "logger.level": "error",
    "runner.postScriptGC": False,
    "server.baseUrlPath": "",
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#2f5fd0",
    "theme.light.secondaryBackgroundColor": "#f3f5f8",
    "theme.light.textColor": "#1c2330",
    "theme.dark.primaryColor": "#6f9bff",
    "theme.dark.backgroundColor": "#10141b",
    "theme.dark.secondaryBackgroundColor": "#1b212c",
    "theme.dark.textColor": "#e4e8ef",
}
_QUERY_SECONDS = 8
_STOP_SECONDS = 2


def prepare(host: str, address: str, port: int, *, no_auth: bool) -> Access:
    """Set Streamlit's options, and return who may see the board. Refuse bad settings."""
    # Streamlit would log each bad setting as well, and a refusal is one line.
    logging.disable(logging.ERROR)
    try:
        load_config_options(_OPTIONS | {"server.address": address, "server.port": port})
        prepare_streamlit_environment(__file__)
        return Access.from_settings(host, is_local=ip_address(address).is_loopback, no_auth=no_auth)
    except RuntimeError as error:
        raise InputError(str(error)) from None
    finally:
        logging.disable(logging.NOTSET)


def serve(
    store: Store, listener: socket.socket, access: Access, on_ready: Callable[[], None]
) -> None:
    """Serve the board on `listener` until SIGINT or SIGTERM."""

    def page() -> None:
        draw_board(store, access)

    @asynccontextmanager
    async def lifespan(_: st.App) -> AsyncIterator[None]:
        on_ready()
        yield

    app = st.App(
        page,
        lifespan=lifespan,
        middleware=[Middleware(AccessMiddleware, access)],
        routes=[
            Route("/export", partial(download, store, access)),
            Mount("/assets", StaticFiles(directory=Path(__file__).with_name("assets"))),
        ],
    )
    config = uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=_STOP_SECONDS)
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again once it has stopped, which would skip the caller's clean-up.
    earlier = {n: signal.signal(n, server.handle_exit) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        server.run([listener])
        # Exiting while a page's thread is inside DuckDB would abort the process.
        for thread in threading.enumerate():
            if thread.name.startswith("ScriptRunner"):
                thread.join(_QUERY_SECONDS)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
