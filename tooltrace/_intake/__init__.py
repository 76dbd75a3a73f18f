"""Brings calls from elsewhere into a local store, by the recorder's own rules.

folders -> json_files -> file_reader -> formats -> sanitizer -> staging -> store
"""
