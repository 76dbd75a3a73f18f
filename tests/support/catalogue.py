"""Tool definitions, and what a store holds of them."""

from tooltrace._store import open_store


def definition(name, description=None, **properties):
    """Return a tool as OpenAI's chat API takes it."""
    properties = properties or {"query": {"type": "string", "description": "What to look for."}}
    function = {
        "name": name,
        "description": description or f"Use {name} for whatever needs it.",
        "parameters": {"type": "object", "properties": properties},
    }
    return {"type": "function", "function": function}


def rows(store, sql):
    with open_store(store).session() as session:
        return session.query(sql)


def offered(store):
    """Return in how many turns each tool was offered."""
    sql = """SELECT tool, count(*) FROM turns JOIN toolsets ON toolsets.id = toolset
        JOIN definitions ON definitions.id = definition GROUP BY tool"""
    return dict(rows(store, sql))


def bytes_in(store):
    return b"".join(path.read_bytes() for path in store.rglob("*") if path.is_file())
