"""Parses a ClickHouse URL, so that its password cannot be shown by accident."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote

from tooltrace._errors import InputError

# The password runs to the last "@", so one that was not percent-encoded still stays whole.
_URL = re.compile(
    r"""clickhouse(?P<secure>s)?://
    (?: (?P<user>[^:/?]*) (?: : (?P<password> (?![0-9]*(?:/\w*)?\?\w+=) .* ) )? @ )?
    (?P<host> [\w.-]+ | \[[0-9A-Fa-f:.]+\] ) (?: : (?P<port>[0-9]{1,5}) )?
    (?: / (?P<database>[^/?\#]*) /? )?""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Address:
    """The parts of a ClickHouse URL. `str()` and `repr()` leave out the password."""

    secure: bool
    user: str
    password: str = field(repr=False)
    host: str
    port: int
    database: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Split a `clickhouse://` or `clickhouses://` URL, or refuse it without quoting it."""
        parts = _URL.fullmatch(url.strip())
        if parts is None or not 0 < int(parts["port"] or 1) < 65536:
            raise InputError(
                "a ClickHouse store must be clickhouse://user:password@host:port/database, "
                "or clickhouses:// for TLS, with no options"
            )
        return cls(
            secure=bool(parts["secure"]),
            user=unquote(parts["user"] or "default"),
            password=unquote(parts["password"] or ""),
            host=parts["host"],
            port=int(parts["port"] or (8443 if parts["secure"] else 8123)),
            database=unquote(parts["database"] or "default"),
        )

    def __str__(self) -> str:
        return f"clickhouse{'s' * self.secure}://{self.host}:{self.port}/{self.database}"
