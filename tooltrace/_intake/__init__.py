"""Brings calls from elsewhere into a local store, by the recorder's own rules.

folders -> files -> formats -> screen (the record builder) -> staging -> store
"""
