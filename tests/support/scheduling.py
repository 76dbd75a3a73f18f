"""Pytest hooks that keep every core busy with tests until the run ends."""

import gc
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
# These start first, so that no worker is left alone with one of them at the end.
# A name that is out of date costs only time.
SLOW_FILES = (
    "services/watch/test_containers.py",
    "board/test_serving.py",
    "prometheus/test_alerts.py",
    "store/test_clickhouse.py",
    "capture/test_processes.py",
    "board/test_pages.py",
    "prometheus/test_queries.py",
    "store/test_readers.py",
    "board/test_on_call.py",
    "integrations/test_programs.py",
    "test_commands.py",
    "board/test_periods.py",
    "test_releases.py",
    "board/test_views.py",
    "analysis/test_findings.py",
    "test_docs.py",
    "services/watch/test_watcher.py",
    "services/serve/test_store_metrics.py",
    "services/proxy/test_proxy.py",
    "test_run.py",
)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking the imported frameworks again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    places = {TESTS / name: place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))
