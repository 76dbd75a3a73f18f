"""These tests have an environment of their own: `make test-frameworks`. None reaches a network."""

import os
import sys
import tempfile

import pytest

_home = tempfile.TemporaryDirectory(prefix="tooltrace-frameworks-")
_LOOPBACK = {None, "", "localhost", "127.0.0.1", "::1"}
_refused = []

# Before any framework is imported, and for the processes that the tests start.
for variable in list(os.environ):
    if variable.startswith(("AWS_", "GOOGLE_", "AZURE_")) or variable.endswith("_API_KEY"):
        del os.environ[variable]
os.environ.update(
    HOME=_home.name,
    TOOLTRACE_CONFIG="off",
    XDG_CONFIG_HOME=_home.name,
    XDG_DATA_HOME=_home.name,
    AGNO_TELEMETRY="false",
    ANONYMIZED_TELEMETRY="false",
    AWS_EC2_METADATA_DISABLED="true",
    CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK="1",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    NO_GCE_CHECK="true",
)


def _refuse_other_hosts(event, arguments):
    if event in {"socket.getaddrinfo", "socket.gethostbyname"}:
        host = arguments[0]
    elif event in {"socket.connect", "socket.sendto"} and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in _LOOPBACK:
        _refused.append(host)
        raise OSError(f"the tests may not reach {host}")


sys.addaudithook(_refuse_other_hosts)


@pytest.fixture(autouse=True)
def no_network():
    """A framework may swallow the refusal, so an attempt fails the test too."""
    yield
    tried, _refused[:] = list(_refused), []
    assert not tried


@pytest.fixture
def host_traces(outputs, monkeypatch):
    """Have the frameworks open their own spans, on the test's provider."""
    from google.adk.flows.llm_flows.tools import _batch_executor
    from google.adk.telemetry import tracing
    from strands.telemetry.tracer import get_tracer

    for holder in (tracing, _batch_executor, get_tracer()):
        monkeypatch.setattr(holder, "tracer", outputs.provider.get_tracer("framework"))
    return outputs.provider
