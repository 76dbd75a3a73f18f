"""This environment is here for the older versions, so it must keep resolving to them."""

from importlib.metadata import version


def test_it_has_the_older_mcp_libraries():
    assert (version("mcp").split(".")[0], version("fastmcp").split(".")[0]) == ("1", "2")
