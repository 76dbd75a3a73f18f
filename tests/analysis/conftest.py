from types import SimpleNamespace

import pytest

from support.stores import fill_store
from tooltrace._analysis.assessment import Assessment, with_statuses
from tooltrace._analysis.findings import findings
from tooltrace._analysis.health import measure
from tooltrace._analysis.reader import read
from tooltrace._analysis.scope import Scope
from tooltrace._store import open_store


@pytest.fixture
def reader_of(store):
    """Put lists of records in the test's store, and return its reader."""

    def fill(*lists):
        fill_store(store, [record for records in lists for record in records])
        return read()

    return fill


@pytest.fixture
def assessed(store):
    """Store lists of records, and return what gives the rows and findings as of some time."""
    with open_store(store).session() as session:

        def look(now, is_repeated=False, **options):
            scope = Scope(**options).as_of(now)
            rows = measure(session, scope, compare=False)
            found = findings(session, scope, rows=rows, now=now, is_repeated=is_repeated)
            return Assessment(with_statuses(session, scope, rows, found), found)

        def fill(*lists):
            session.add(record for records in lists for record in records)
            return look

        yield fill


@pytest.fixture
def printed(cli):
    """Run a command in this process, check its exit code, and return its `out` and `err`."""

    def run(*arguments, expect=0):
        code, out, err = cli(*arguments)
        assert code == expect, err
        return SimpleNamespace(out=out, err=err)

    return run
