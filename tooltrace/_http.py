"""Makes an HTTP request that goes to its own address and no other."""

import urllib.request
from http.client import HTTPResponse


def open_once(request: urllib.request.Request, seconds: float) -> HTTPResponse:
    """Return the reply, whatever its status. TLS is verified, and no redirect is followed.

    Following one would hand on the request's token, and turn a POST into a GET without its body.
    """
    reply: HTTPResponse = urllib.request.build_opener(_AnyStatus).open(request, timeout=seconds)
    return reply


class _AnyStatus(urllib.request.HTTPErrorProcessor):
    def http_response(
        self, request: urllib.request.Request, response: HTTPResponse
    ) -> HTTPResponse:
        return response

    https_response = http_response
