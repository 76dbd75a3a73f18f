import pytest

from support.stores import fill_store
from tooltrace._analysis.reader import read


@pytest.fixture
def reader_of(store):
    """Put lists of records in the test's store, and return its reader."""

    def fill(*lists):
        fill_store(store, [record for records in lists for record in records])
        return read()

    return fill
