"""A store's address is a server or an error, and never a folder."""

from pathlib import Path

import pytest

from tooltrace._config import Server, store_location
from tooltrace._errors import InputError


@pytest.mark.parametrize(
    ("given", "url"),
    [
        ("http://tooltrace:4318", "http://tooltrace:4318"),
        ("HTTPS://tooltrace.internal/health/", "https://tooltrace.internal/health"),
        ('"http://[::1]:4318"  # the server', "http://[::1]:4318"),
    ],
)
def test_a_url_names_a_server(given, url):
    assert store_location(given) == Server(url)


@pytest.mark.parametrize(
    "given",
    [
        *("127.0.0.1:8700", "localhost", "tooltrace:4318/", "[::1]:4318", "10.0.0.5"),
        *("tooltrace.internal", "tooltrace.ops.svc:4318", "me:hunter2@tooltrace:4318"),
        *("http:/tooltrace", "https//tooltrace", "grpc://tooltrace", Path("http://tooltrace")),
        *("http://", "http://tooltrace:99999", "http://me:hunter2@tooltrace", "http://t?k=hunter2"),
    ],
)
def test_anything_else_that_looks_like_an_address_is_refused(given):
    with pytest.raises(InputError, match="URL") as refusal:
        store_location(given)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "given", ["./localhost", "calls.d", ".local/calls", "runs/12:30", "C:\\calls", "https-calls"]
)
def test_a_folder_is_still_a_folder(given):
    assert store_location(given) == Path(given).absolute()
