import pytest
from opentelemetry import trace


@pytest.fixture
def host_traces(outputs, monkeypatch):
    """Make the test's provider the global one, so that the frameworks open their own spans."""
    from mcp.shared import _otel

    monkeypatch.setattr(trace, "_TRACER_PROVIDER", outputs.provider)
    monkeypatch.setattr(_otel, "_tracer", outputs.provider.get_tracer("mcp-python-sdk"))
    return outputs.provider
