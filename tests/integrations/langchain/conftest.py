import pytest

import tooltrace
from support.agents import invoke_async, invoke_sync


@pytest.fixture(params=[invoke_sync, invoke_async], ids=["sync", "async"])
def invoke(request):
    """Runs a runnable in an instrumented program."""
    tooltrace.instrument()
    return request.param
