"""The agent frameworks that `instrument()` records, and that have no public module of their own."""
