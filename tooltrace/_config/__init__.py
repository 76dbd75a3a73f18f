"""Each setting declared once, for argument and variable; and what is declared about a tool."""

from tooltrace._config.parsers import RedactRule, StoreLocation
from tooltrace._config.settings import (
    HASH_KEY_VARIABLE,
    Settings,
    check,
    configured,
    load,
    store_location,
)

__all__ = [
    "HASH_KEY_VARIABLE",
    "RedactRule",
    "Settings",
    "StoreLocation",
    "check",
    "configured",
    "load",
    "store_location",
]
