"""The checks of tool definitions, for `check` and for the catalogue."""
