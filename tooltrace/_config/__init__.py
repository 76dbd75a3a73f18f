"""Reads the settings from arguments, variables and `tooltrace.toml`, and describes tools."""

from tooltrace._config.file import NO_FILE, ConfigFile, Mute, ToolRules
from tooltrace._config.file_finding import load_file, read_file
from tooltrace._config.file_lines import mute_lines
from tooltrace._config.parsers import RedactRule, Server, StoreLocation
from tooltrace._config.settings import (
    HASH_KEY_VARIABLE,
    SERVE_TOKEN_VARIABLE,
    SPOOL_VARIABLE,
    ResolvedSettings,
    Settings,
    check,
    configured,
    configured_server,
    load,
    store_location,
)

__all__ = [
    "HASH_KEY_VARIABLE",
    "NO_FILE",
    "SERVE_TOKEN_VARIABLE",
    "SPOOL_VARIABLE",
    "ConfigFile",
    "Mute",
    "RedactRule",
    "ResolvedSettings",
    "Server",
    "Settings",
    "StoreLocation",
    "ToolRules",
    "check",
    "configured",
    "configured_server",
    "load",
    "load_file",
    "mute_lines",
    "read_file",
    "store_location",
]
