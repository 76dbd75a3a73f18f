import pytest

import tooltrace
from support.loops import Chat, Gemini, Messages, Responses, as_a_new_process
from support.model_api import ModelAPI


@pytest.fixture(scope="module")
def server():
    with ModelAPI() as api:
        yield api


@pytest.fixture
def api(server, outputs):
    """The mock API, with tooltrace on and knowing of no call, as in a new process."""
    tooltrace.instrument()
    server.play()
    with as_a_new_process(exits=False):
        yield server


@pytest.fixture(params=[Chat, Responses, Messages, Gemini])
def kind(request):
    return request.param
