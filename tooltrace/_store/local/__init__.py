"""The store in a folder: its journal, loading, database and migrations."""
