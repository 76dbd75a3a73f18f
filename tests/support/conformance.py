"""The tests that every framework's integration passes, in whichever environment it is."""

import pytest

import tooltrace
from support.situations import (
    ORDER,
    SITUATIONS,
    bad_arguments,
    cell_for,
    expected_cell,
    finder,
    own_side,
    raised,
    success,
    unknown_tool,
)


class Conformance:
    """Subclass it as `Test...` with `drivers`, beside the fixtures `name` and `driver`."""

    @pytest.mark.parametrize("row", SITUATIONS, ids=[f.__name__ for f in SITUATIONS.values()])
    def test_the_records_are_those_in_the_table(self, row, name, driver, outputs):
        assert cell_for(row, driver, outputs) == expected_cell(row, name)

    @pytest.mark.parametrize("play", [success, raised, bad_arguments, unknown_tool])
    def test_the_model_reads_the_same_and_uninstrument_stops_recording(self, play, name, outputs):
        tooltrace.instrument()
        recorded = play(self.drivers[name]())
        records = outputs.records()
        tooltrace.uninstrument()
        assert play(self.drivers[name]()) == recorded != []
        assert outputs.records() == records != []

    @pytest.mark.parametrize("options", [{"capture_content": False}, {"redact": ["pin"]}])
    @pytest.mark.parametrize("count", [1, "many"])
    def test_privacy_options_hold_from_the_first_line(self, options, count, driver, outputs):
        @tooltrace.traced(**options)
        async def unlock(pin: str, count: int):
            """Unlock a door."""
            return f"opened with {pin}"

        driver.run([unlock], ("unlock", {"pin": "tulip-4821", "count": count}))
        runs = count == 1 or not driver.checks_types
        assert [r.outcome for r in own_side(outputs)] == ["ok" if runs else "invalid_args"]
        journal = "".join(path.read_text("utf-8") for path in outputs.store.glob("journal/*"))
        # A framework's own spans quote what it likes.
        assert "tulip-4821" not in (journal if driver.provider else outputs.everything())

    @pytest.mark.parametrize(("answer", "error_type"), [("Error: fine", None), ("none", "empty")])
    def test_error_if_gets_the_functions_own_result(self, answer, error_type, driver, outputs):
        find = tooltrace.traced(finder(answer), error_if=lambda text: text == "none" and "empty")
        driver.run([find], ORDER)
        assert outputs.records()[-1].error_type == error_type

    def test_the_body_runs_inside_the_call_and_its_span(self, driver, outputs):
        async def find(order: int):
            """Find an order."""
            tooltrace.current_call().cache_hit()
            outputs.tracer.start_span("query").end()
            return "shipped"

        driver.run([find], ORDER)
        record = outputs.records()[-1]
        (query,) = [span for span in outputs.spans() if span.name == "query"]
        assert record.cache_hit
        assert f"{query.context.trace_id:032x}" == record.trace_id
        if not driver.provider:
            assert f"{query.parent.span_id:016x}" == record.span_id
