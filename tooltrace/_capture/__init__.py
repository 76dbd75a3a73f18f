"""Turns a running tool call into one redacted, classified record."""
