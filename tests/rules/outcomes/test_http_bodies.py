"""A stock error body is a failure though its status was dropped. A page about one is not."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import fastapi
import httpx
import pytest
from fastapi.testclient import TestClient

from tooltrace._rules.outcomes import SUCCESS, judge_result

PROSE = "<p>A proxy passes each request on, and waits for the server behind it.</p>" * 20
STYLE = "<style>" + "p { margin: 0 }" * 200 + "</style>"


def page(title, body=""):
    return (
        f"<!DOCTYPE html>\n<html>\r\n<head><title>{title}</title></head><body>{body}</body></html>"
    )


@pytest.mark.parametrize(
    ("body", "error_type"),
    [
        (page("502 Bad Gateway", "<h1>502 Bad Gateway</h1><hr>nginx"), "http_502"),
        (page("503 Service Temporarily Unavailable", STYLE), "http_503"),
        ("<html><body><h1>503 Service Unavailable</h1>\nNo server is available", "http_503"),
        ("<h1>Server Error (500)</h1>", "http_500"),
        (page("Error: 429 Too Many Requests"), "http_429"),
        (page("Error 404 (Not Found)!!1"), "http_404"),
        (page("HTTP Status 500 – Internal Server Error", PROSE), "http_500"),
        (page("shop.example | 521: Web server is down", PROSE), "http_521"),
        (page("404 - File or directory not found."), "http_404"),
        (page("503 Backend fetch failed"), "http_503"),
        (page("We're sorry, but something went wrong (500)"), "http_500"),
        (page("ERROR: The request could not be satisfied", PROSE), "returned_error"),
        (page("Error", "<pre>" + "at handle (router.js:1)<br>" * 99 + "</pre>"), "returned_error"),
        ("<html><body><h1>Whitelabel Error Page</h1>", "returned_error"),
        ('<?xml version="1.0"?>\n<Error><Code>SlowDown</Code></Error>', "SlowDown"),
        (
            '<ErrorResponse xmlns="x">\n<Error><Type>Sender</Type><Code>Throttling</Code>',
            "Throttling",
        ),
        ("<s:Envelope><s:Body><s:Fault><faultstring>no</faultstring>", "returned_error"),
        ("upstream connect error or disconnect/reset before headers", "returned_error"),
        ("no healthy upstream", "returned_error"),
        ("404 page not found\n", "http_404"),
        ("500 Internal Server Error\n\nServer got itself in trouble", "http_500"),
        ("# 502 Bad Gateway\n\n---\n\nnginx/1.27", "http_502"),
        ("502 Bad Gateway: " + page("Down", PROSE), "returned_error"),
        ("error code: 1020", "code_1020"),
        ('{"message":"Too Many Requests"}', "http_429"),
        ('{"detail":"Not Found"}', "http_404"),
        ('{"message":"404 Project Not Found"}', "http_404"),
        ('{"message":"Bad credentials","documentation_url":"u"}', "returned_error"),
        ('{"Message":"User: anonymous is not authorized to perform: x"}', "returned_error"),
        ('{"message":"no Route matched with those values","request_id":"a"}', "returned_error"),
        ('{"detail":"Authentication credentials were not provided."}', "returned_error"),
        ('{"code":"unauthorized","message":"Invalid API key"}', "unauthorized"),
        ('{"title":"403 Forbidden"}', "http_403"),
        ('{"fault":{"faultstring":"Spike arrest violation"}}', "returned_error"),
    ],
    ids=lambda value: value[-50:],
)
def test_a_stock_body_is_an_error_in_every_form(body, error_type):
    forms = [body, body.encode(), [{"type": "text", "text": body}]]
    if body[0] == "{":
        forms += [json.loads(body), repr(json.loads(body))]
    for form in forms:
        verdict = judge_result(form)
        assert (verdict.outcome, verdict.error_type) == ("error", error_type), form


@pytest.mark.parametrize(
    "body", [page("504 Gateway Time-out"), '{"message": "Endpoint request timed out"}']
)
def test_a_gateways_timeout_is_a_timeout(body):
    assert judge_result(body).outcome == "timeout"


@pytest.mark.parametrize(
    "result",
    [
        page("502 Bad Gateway", PROSE),
        page("502 Bad Gateway", "<p>This status means that the upstream is down.</p>"),
        page("502 Bad Gateway - HTTP | Docs"),
        page("How to fix a 502 Bad Gateway", "<h1>502 Bad Gateway</h1>"),
        page("Error", PROSE),
        page("Error handling at /r/python"),
        page("Forbidden Planet"),
        page("Fortune 500"),
        page("Gone"),
        page("502 Bad Gateway") + "\n[Command succeeded with exit code 0]",
        "502 Bad Gateway: what it means",
        "502 Bad Gateway\n\n" + "A proxy passes each request on. " * 30,
        "# 502 Bad Gateway\n\nRestart the upstream.",
        "500 results found",
        "404 Main Street",
        "<errors><error><code>1</code></error></errors>",
        {"message": "Order created"},
        {"message": "No errors found"},
        {"message": "No results found"},
        {"detail": "Accepted"},
        {"message": "Not Found", "author": "ann"},
        {"id": 7, "message": "Internal Server Error"},
        {"title": "Forbidden"},
        {"title": "Login", "message": "Not Found"},
        {"message": {"text": "Not Found"}},
        {"detail": [{"sku": "a", "msg": "late"}]},
    ],
    ids=lambda value: str(value)[-70:],
)
def test_writing_about_a_status_is_a_success(result):
    assert judge_result(result) is SUCCESS


def test_fastapis_own_bodies_are_judged_as_their_statuses():
    app = fastapi.FastAPI()

    @app.get("/orders/{order}")
    def find(order: int):
        if order != 7:
            raise fastapi.HTTPException(order) if order else KeyError(order)
        return {"message": "shipped"}

    client = TestClient(app, raise_server_exceptions=False)
    for order in (0, 7, 400, 401, 403, 404, 429, 502, 503, "x"):
        reply = client.get(f"/orders/{order}")
        expected = f"http_{reply.status_code}" if reply.is_error else None
        assert judge_result(reply.text).error_type == expected
    verdict = judge_result(client.get("/orders/tulip").text)
    assert (verdict.outcome, verdict.invalid_fields) == ("invalid_args", ("order",))
    assert "tulip" not in verdict.message


def test_the_standard_librarys_error_page_is_an_error(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request).start()
        body = httpx.get(f"http://127.0.0.1:{server.server_port}/gone", trust_env=False).text
    assert judge_result(body)[:3] == ("error", "http_error", "http_404")
