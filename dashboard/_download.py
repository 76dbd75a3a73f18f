"""Serves the Calls page's export, as a stream so that its size needs no limit."""

from datetime import UTC, datetime
from itertools import chain, islice

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from tooltrace._analysis.calls import stream_calls
from tooltrace._analysis.views.export import as_csv, as_json_lines
from tooltrace._errors import InputError
from tooltrace._store import Store

from ._access import Access
from ._address import filter_from_query, scope_from_query

_FORMATS = {
    "csv": (as_csv, "text/csv", "calls.csv"),
    "json": (as_json_lines, "application/x-ndjson", "calls.jsonl"),
}


def download(store: Store, access: Access, request: Request) -> Response:
    """Answer `/export` with the matching calls as CSV or JSON lines."""
    query = request.query_params
    if not access.may_download(request.cookies, query.get("ticket", "")):
        return PlainTextResponse("Log in, and follow the link on the Calls page.", 401)
    if query.get("format") not in _FORMATS:
        return PlainTextResponse("format must be csv or json", 400)
    encode, media_type, name = _FORMATS[query["format"]]
    try:
        records = stream_calls(
            store, scope_from_query(query, datetime.now(UTC)), filter_from_query(query)
        )
        # Read one call now, since a bad filter cannot be refused once the response has begun.
        first = list(islice(records, 1))
    except InputError as error:
        return PlainTextResponse(str(error), 400)
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
    return StreamingResponse(encode(chain(first, records)), headers=headers, media_type=media_type)
