"""A tool's definition, as the checks take it."""

from typing import Any, NamedTuple

from tooltrace._model.record import Risk

Schema = dict[str, Any]


class CheckedTool(NamedTuple):
    """A tool's name, description and schema, with what else the checks need to know of it."""

    name: str
    description: str
    schema: Schema
    risk: Risk | None = None
    # Parameters that the caller fills in, and the model never sees.
    hidden: frozenset[str] = frozenset()
    # Parameters whose author wrote that any value will do.
    typed_any: frozenset[str] = frozenset()
    # The tool is an MCP server's, so its name follows that protocol's rules.
    is_mcp: bool = False
    # Its server states that repeating a call has no further effect.
    is_idempotent: bool = False

    def as_function(self) -> Schema:
        """Return the definition in OpenAI's format for a function."""
        return {"name": self.name, "description": self.description, "parameters": self.schema}
