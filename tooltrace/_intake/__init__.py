"""Brings calls from elsewhere into a local store, by the recorder's own rules.

files -> formats -> screen (the record builder) -> linking -> store
"""
