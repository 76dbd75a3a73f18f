"""Checks the host, origin and password of every request before Streamlit sees it."""

import asyncio
from urllib.parse import parse_qs, urlsplit

import streamlit as st
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ._access import SESSION_SECONDS, Access, session_cookie_name
from ._html import render

_HEADERS = {
    # Recorded text is escaped. Should that ever fail, the browser still fetches nothing outside.
    "Content-Security-Policy": "default-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self' 'unsafe-inline' 'wasm-unsafe-eval'; form-action 'self'; "
    "base-uri 'self'; frame-ancestors 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NOT_CACHED = {"Cache-Control": "no-store"}
_LOCAL_NAMES = {"localhost", "127.0.0.1", "::1"}
_HEALTH_PATH = "/_stcore/health"
# An open tab asks this whether its login still holds.
_LOGIN_STATE_PATH = "/login-state"
_MAX_FORM_BYTES = 4096
_WRONG_GUESS_SECONDS = 0.5


class AccessMiddleware:
    """ASGI middleware that refuses other hosts and origins, and asks for the password.

    It also answers `/logout` and `/login-state`, and adds security headers to every response.
    """

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access
        self._one_guess_at_a_time = asyncio.Lock()
        self._proxy_names = {name.lower() for name in st.get_option("server.allowedHosts")}
        self._proxy_origins = set(st.get_option("server.corsAllowedOrigins"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        connection = HTTPConnection(scope)
        refusal = self._check_host_and_origin(connection)
        answer: ASGIApp
        if not refusal and (scope.get("method"), scope["path"]) == ("POST", "/logout"):
            answer = self._log_out(connection)
        elif not refusal and (scope.get("method"), scope["path"]) == ("GET", _LOGIN_STATE_PATH):
            answer = self._login_state(connection)
        elif not refusal and self._is_admitted(connection):
            # Only the password's form posts to a page. Another tab has logged in meanwhile.
            is_form = scope.get("method") == "POST" and not scope["path"].startswith("/_stcore/")
            answer = _response_after_login(connection) if is_form else self._app
        elif scope["type"] == "websocket":
            answer = WebSocketClose()
        elif refusal:
            answer = PlainTextResponse(refusal, 403)
        else:
            answer = await self._ask_for_password(Request(scope, receive))
        await answer(scope, receive, send_with_headers)

    def _check_host_and_origin(self, connection: HTTPConnection) -> str | None:
        """Return why the request's Host or Origin header is refused, or None if both are fine."""
        host, origin = connection.headers.get("host", ""), connection.headers.get("origin")
        names = _LOCAL_NAMES | self._proxy_names | {self._access.host.lower()}
        # A web page can point a name of its own at 127.0.0.1, and so pass for this origin.
        if self._access.is_local and _host_name(host) not in names:
            return "Unknown host. Behind a proxy, list its name in STREAMLIT_SERVER_ALLOWED_HOSTS."
        # To judge another origin, Streamlit would ask an outside service for our public address.
        if origin not in {None, f"http://{host}", f"https://{host}", *self._proxy_origins}:
            return "The board answers only its own pages."
        return None

    def _is_admitted(self, connection: HTTPConnection) -> bool:
        """Say whether the request has passed the password check. The health check needs none."""
        return connection.scope["path"] == _HEALTH_PATH or self._access.admits(connection.cookies)

    def _login_state(self, connection: HTTPConnection) -> Response:
        """Answer 204 while the browser's login is valid, and 401 once it has ended."""
        holds = self._is_admitted(connection) and not self._access.lacks_login(connection.cookies)
        return Response(status_code=204 if holds else 401, headers=_NOT_CACHED)

    def _log_out(self, connection: HTTPConnection) -> Response:
        """End the browser's password session, and redirect to the first page."""
        self._access.log_out(connection.cookies)
        response = RedirectResponse("./", 303)
        response.delete_cookie(session_cookie_name())
        return response

    async def _ask_for_password(self, request: Request) -> Response:
        """Answer with the password form, or start a session if the right password was posted."""
        is_guess = request.method == "POST"
        if is_guess and await self._check_password_form(request):
            response = _response_after_login(request)
            response.set_cookie(
                session_cookie_name(),
                self._access.new_session(),
                SESSION_SECONDS,
                httponly=True,
                secure=request.headers.get("origin", "").startswith("https:"),
            )
            return response
        page = render("password.form", was_wrong=is_guess)
        return HTMLResponse(page, 401, _NOT_CACHED)

    async def _check_password_form(self, request: Request) -> bool:
        """Say whether the posted form has the password. A wrong guess delays the next one."""
        form = b""
        async for chunk in request.stream():
            form += chunk
            if len(form) > _MAX_FORM_BYTES:
                return False
        given = parse_qs(form.decode(errors="replace")).get("password", [""])[0]
        async with self._one_guess_at_a_time:
            if self._access.is_password(given):
                return True
            await asyncio.sleep(_WRONG_GUESS_SECONDS)
        return False


def _response_after_login(connection: HTTPConnection) -> Response:
    """Return the response that leads back to the link that the user followed.

    The redirect is relative, so it cannot lead to another site.
    """
    query = connection.url.query
    if connection.scope["path"] == "/export":
        # A download replaces no page, so after a redirect the form would stay on screen.
        return HTMLResponse(render("password.download", query=query), headers=_NOT_CACHED)
    return RedirectResponse(f"?{query}", 303)


def _host_name(header: str) -> str | None:
    """Return a Host header's name in lower case and without its port, or None if it is invalid."""
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
