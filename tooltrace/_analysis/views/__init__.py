"""Queries the data behind each page of the board."""
