"""Brings calls from elsewhere into a local store, by the recorder's own rules.

folders -> files -> formats -> sanitizer (the recorder's rules) -> staging -> store
"""
