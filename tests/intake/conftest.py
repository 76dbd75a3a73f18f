import itertools
import json

import pytest

from support.otlp import stored
from tooltrace._intake.destination import local_store
from tooltrace._intake.importing import import_files


@pytest.fixture
def load(tmp_path):
    """Import a file of these values, one a line, and return all that the store then holds."""
    folder, numbers = tmp_path / "imported", itertools.count()

    def load(*values):
        path = tmp_path / f"{next(numbers)}.jsonl"
        path.write_text("".join(json.dumps(value) + "\n" for value in values))
        import_files(local_store(folder), [str(path)])
        return stored(folder)

    return load
