"""Makes an HTTP request that goes to its own address and no other."""

import os
import ssl
import urllib.request
from http.client import HTTPResponse


def open_without_redirects(request: urllib.request.Request, seconds: float) -> HTTPResponse:
    """Return the reply, whatever its status. TLS is verified, and no redirect is followed.

    Following one would hand on the request's token, and turn a POST into a GET without its body.
    """
    handlers: list[urllib.request.BaseHandler] = [_AnyStatus()]
    if request.type == "https":
        handlers.append(urllib.request.HTTPSHandler(context=tls_context()))
    reply: HTTPResponse = urllib.request.build_opener(*handlers).open(request, timeout=seconds)
    return reply


def tls_context() -> ssl.SSLContext:
    """Return a context that trusts the system's certificate authorities, and the user's."""
    context = ssl.create_default_context()
    # Spans and Apprise use requests, and one variable should name a private CA for them all.
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE"):
        context.load_verify_locations(bundle)
    return context


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    """Makes urllib return every reply as it is, without raising or following a redirect."""

    def http_response(
        self, request: urllib.request.Request, response: HTTPResponse
    ) -> HTTPResponse:
        return response

    https_response = http_response
