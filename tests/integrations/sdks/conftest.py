import pytest

import tooltrace
from support.loops import Chat, Gemini, Messages, Responses
from support.model_api import ModelAPI
from tooltrace._capture import model_requests
from tooltrace._rules.messages.waiting import Ledger


@pytest.fixture(scope="module")
def server():
    with ModelAPI() as api:
        yield api


@pytest.fixture
def api(server, outputs, monkeypatch):
    """The mock API, with tooltrace on and knowing of no call, as in a new process."""
    monkeypatch.setattr(model_requests, "ledger", Ledger())
    token = model_requests.latest.set(None)
    tooltrace.instrument()
    server.play()
    yield server
    model_requests.latest.reset(token)


@pytest.fixture(params=[Chat, Responses, Messages, Gemini])
def kind(request):
    return request.param
