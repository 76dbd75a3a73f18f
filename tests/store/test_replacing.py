"""A better account of a call replaces a worse one, and the call still counts once."""

import pytest
from msgspec.structs import replace

from support.stores import make_record
from tooltrace._model.record import PRESUMED_RULES, Outcome
from tooltrace._store import open_store

REAL = make_record(id="a", outcome=Outcome.OK)


def added(folder, *groups, **options):
    with open_store(folder).session() as session:
        counts = [session.add(group, **options) for group in groups]
        return counts, list(session.records())


@pytest.mark.parametrize("rule", sorted(PRESUMED_RULES))
def test_the_real_end_replaces_a_presumed_one_in_any_order(tmp_path, rule):
    presumed = replace(REAL, outcome=Outcome.ERROR, outcome_rule=rule, expected=False)
    assert added(tmp_path / "1", [presumed], [REAL]) == ([1, 0], [REAL])
    assert added(tmp_path / "2", [REAL], [presumed]) == ([1, 0], [REAL])
    assert added(tmp_path / "3", [presumed, REAL, REAL]) == ([1], [REAL])
    assert added(tmp_path / "4", [REAL, presumed]) == ([1], [REAL])
    assert added(tmp_path / "5", [presumed, presumed]) == ([1], [presumed])


def test_a_real_end_is_replaced_only_on_request(tmp_path):
    reread = replace(REAL, outcome=Outcome.TIMEOUT)
    assert added(tmp_path, [REAL], [reread])[1] == [REAL]
    assert added(tmp_path, [reread], replace=True) == ([0], [reread])


def test_a_replacement_is_not_a_new_arrival(tmp_path):
    with open_store(tmp_path).session() as session:
        session.add([REAL])
        cursor = session.cursor()
        session.add([REAL], replace=True)
        assert (session.replaced_calls, session.cursor()) == (0, cursor)
        session.add([replace(REAL, outcome=Outcome.TIMEOUT)], replace=True)
        assert session.replaced_calls == 1
        assert session.cursor() > cursor
        assert not session.query("FROM calls WHERE load_sequence > $c", {"c": cursor})
