import logging
import os

import pytest
from hypothesis import HealthCheck, settings

import tooltrace
from support.commands import cli  # noqa: F401 - a fixture
from support.config_file import config_file  # noqa: F401 - a fixture
from support.outputs import Outputs
from support.processes import ROOT
from support.scheduling import pytest_collection, pytest_collection_modifyitems  # noqa: F401
from tooltrace import _config, _guard
from tooltrace._capture import runtime
from tooltrace._config import tools

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")

# No test may reach a real store, collector or hosted tracer through the developer's settings.
for variable in list(os.environ):
    if variable.startswith(("TOOLTRACE_", "OTEL_", "LANGSMITH_", "LANGCHAIN_", "PROMETHEUS_")):
        del os.environ[variable]
os.environ["TOOLTRACE_STORE"] = "off"
os.environ["TOOLTRACE_CONFIG"] = "off"
# NumPy, which several of the libraries import, would start a thread that spins for each core.
os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True, scope="module")
def quick_interpreters(request):
    """Start processes with support/startup, but for the tests of how a recording program ends."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name not in {"capture", "sinks"}:
            patch.setenv("PYTHONPATH", str(ROOT / "tests/support/startup"), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """A store of the test's own, for this process and those it starts."""
    folder = tmp_path / "store"
    monkeypatch.setenv("TOOLTRACE_STORE", str(folder))
    yield folder
    tooltrace.uninstrument()
    runtime.close()
    tools.declared_tools.clear()
    tools.privacy_by_name.clear()
    _config.configured.clear()


@pytest.fixture
def outputs(store):
    """The journal, spans and metrics that this test's calls go to."""
    return Outputs(store)


@pytest.fixture(autouse=True)
def warnings_logged():
    """What tooltrace logged. A fault that its guard swallowed fails the test."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda entry: messages.append(entry.getMessage())
    logging.getLogger("tooltrace").addHandler(handler)
    _guard._warned.clear()
    yield messages
    logging.getLogger("tooltrace").removeHandler(handler)
    assert not [message for message in messages if "the tool is unaffected" in message]
