import re

import certifi
import pytest
from opentelemetry import trace


@pytest.fixture(autouse=True, scope="module")
def one_trusted_certificate(tmp_path_factory):
    """Each new client of an SDK would parse every authority's, though no mock here speaks TLS."""
    first = re.search(r"(?s)-----BEGIN.*?-----END CERTIFICATE-----", certifi.contents())[0]
    (path := tmp_path_factory.mktemp("trusted") / "one.pem").write_text(first)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(path))
        yield


@pytest.fixture
def host_traces(outputs, monkeypatch):
    """Make the test's provider the global one, so that the frameworks open their own spans."""
    from mcp.shared import _otel

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", outputs.provider)
    monkeypatch.setattr(_otel, "_tracer", outputs.provider.get_tracer("mcp-python-sdk"))
    return outputs.provider
