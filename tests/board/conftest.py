import pytest

from support.board import chromium


@pytest.fixture(scope="module")
def browser():
    """Only for a module: Playwright keeps an event loop running, which async tests cannot share."""
    with chromium() as launched:
        yield launched
