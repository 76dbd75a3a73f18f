"""The data behind each page of the board."""
