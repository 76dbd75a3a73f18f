"""Decides who may see the board, by a password or by Streamlit's OpenID Connect login."""

import hmac
import os
import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import streamlit as st
from streamlit.errors import StreamlitSecretNotFoundError

from tooltrace._errors import InputError, require_extra

PASSWORD_VARIABLE = "TOOLTRACE_BOARD_PASSWORD"
SESSION_SECONDS = 12 * 3600
_LOGIN_COOKIE = "_streamlit_user"
_LOGIN_SECONDS = 30 * 86_400  # The life of that cookie.


@dataclass(frozen=True)
class Access:
    """Holds the board's protection, and signs and checks its cookies and download tickets.

    The signing key is made at startup, so a restart ends every password session.
    """

    host: str
    # Whether only this machine can connect.
    is_local: bool
    password: str | None = field(repr=False)
    # Whether Streamlit's own OpenID Connect login is required.
    uses_login: bool
    _key: bytes = field(default_factory=secrets.token_bytes, repr=False)
    _logged_out: set[str] = field(default_factory=set, repr=False)

    @classmethod
    def from_settings(cls, host: str, *, is_local: bool, no_auth: bool) -> Self:
        """Return the protection that is set up, or refuse to serve other machines with none."""
        password = os.environ.get(PASSWORD_VARIABLE, "").strip() or None
        uses_login = not password and _is_login_configured()
        # A blank password is usually a secret that failed to load, so protection was intended.
        if PASSWORD_VARIABLE in os.environ and not (password or uses_login or no_auth):
            raise InputError(
                f"{PASSWORD_VARIABLE} is blank, which would leave the board open: "
                "give it a password, or unset it"
            )
        if not (is_local or password or uses_login or no_auth):
            raise InputError(
                f"other machines could read the board on {host}: set {PASSWORD_VARIABLE}, "
                "set up Streamlit's login, or run `tooltrace board --no-auth`"
            )
        return cls(host, is_local, password, uses_login)

    def is_password(self, given: str) -> bool:
        """Say whether `given` is the board's password, ignoring spaces around it."""
        # Compare digests, so that the time taken does not give away the password's length.
        return self.password is not None and self._verify(
            self._sign("password", given.strip()), "password", self.password
        )

    def new_session(self) -> str:
        """Return the signed cookie value for a browser that has just given the password."""
        session = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(8)}"
        return f"{session}.{self._sign('session', session)}"

    def is_session(self, cookie: str) -> bool:
        """Say whether this board signed the cookie, and it has not expired or been logged out."""
        session, _, signature = cookie.rpartition(".")
        return (
            self._verify(signature, "session", session)
            and int(session.partition(".")[0]) > time.time()
            and cookie not in self._logged_out
        )

    def admits(self, cookies: Mapping[str, str]) -> bool:
        """Say whether the browser has given the password, or the board has no password."""
        return self.password is None or self.is_session(cookies.get(session_cookie_name(), ""))

    def log_out(self, cookies: Mapping[str, str]) -> None:
        """End the browser's password session in all its tabs.

        Deleting the cookie is not enough, since an open tab keeps the one that it connected with.
        """
        if self.is_session(cookie := cookies.get(session_cookie_name(), "")):
            self._logged_out.add(cookie)

    def end_login(self, cookies: Mapping[str, str]) -> None:
        """Refuse this cookie of Streamlit's login from now on, in every tab and download."""
        if login := cookies.get(_LOGIN_COOKIE):
            self._logged_out.add(login)

    def has_login_ended(self, cookies: Mapping[str, str]) -> bool:
        """Say whether the browser's Streamlit login was ended by `end_login`."""
        return cookies.get(_LOGIN_COOKIE) in self._logged_out

    def lacks_login(self, cookies: Mapping[str, str]) -> bool:
        """Say whether Streamlit's login is required, and this browser surely has none."""
        return self.uses_login and (_LOGIN_COOKIE not in cookies or self.has_login_ended(cookies))

    def download_ticket(self, cookies: Mapping[str, str]) -> str | None:
        """Return the token for a download link, which proves that the browser is logged in.

        Only a page can check Streamlit's login, and a download is not a page. So the page signs the
        login cookie. Without Streamlit's login there is no ticket.
        """
        login = cookies.get(_LOGIN_COOKIE)
        return self._sign("ticket", login) if self.uses_login and login else None

    def may_download(self, cookies: Mapping[str, str], ticket: str) -> bool:
        """Say whether the ticket fits the browser's login, if Streamlit's login is required."""
        if not self.uses_login:
            return True
        login = cookies.get(_LOGIN_COOKIE, "")
        return self._verify(ticket, "ticket", login) and not self.has_login_ended(cookies)

    def _sign(self, purpose: str, text: str) -> str:
        message = f"{purpose}:{text}".encode(errors="surrogatepass")
        return hmac.digest(self._key, message, "sha256").hex()

    def _verify(self, signature: str, purpose: str, text: str) -> bool:
        return signature.isascii() and hmac.compare_digest(signature, self._sign(purpose, text))


def session_cookie_name() -> str:
    # Browsers share cookies between ports, so two boards on one host need different names.
    return f"tooltrace_{st.get_option('server.port')}"


def is_logged_in() -> bool:
    """Say whether the user's Streamlit login is valid and has not expired.

    Streamlit itself checks the expiry only when a tab connects.
    """
    issued = st.user.get("iat")
    is_old = isinstance(issued, int | float) and issued + _LOGIN_SECONDS < time.time()
    return bool(st.user.is_logged_in) and not is_old


_LOGIN_KEYS = (
    "redirect_uri",
    "cookie_secret",
    "client_id",
    "client_secret",
    "server_metadata_url",
)


def _is_login_configured() -> bool:
    """Say whether `secrets.toml` sets up Streamlit's login. Refuse an incomplete set-up."""
    try:
        section = st.secrets.get("auth")
    except StreamlitSecretNotFoundError as error:
        if error.error_id == "no-secrets-found":
            return False
        # The file may set up a login, so going on could leave the board open.
        raise InputError("Streamlit's secrets.toml cannot be read as TOML") from None
    if section is None:
        return False
    if missing := [key for key in _LOGIN_KEYS if key not in section]:
        raise InputError(f"[auth] in Streamlit's secrets.toml lacks {', '.join(missing)}")
    require_extra("dashboard", "authlib")
    return True
