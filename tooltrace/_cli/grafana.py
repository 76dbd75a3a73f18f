"""`tooltrace grafana`: copies the dashboards, rules and server settings out of the package."""

import hashlib
import os
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import click

from tooltrace._cli._terminal import print_lines
from tooltrace._errors import InputError
from tooltrace._store.clickhouse.script import SCRIPT

# What was last written, in `sha256sum`'s format. It tells an older version from the user's edit.
_CHECKSUMS = ".tooltrace.sha256"
_CLICKHOUSE_SCRIPT = "fleet/clickhouse.sql", SCRIPT.encode()


@click.command("grafana")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Write the dashboards, alert rules and provisioning files.

    Run it again after an upgrade. A file that you have changed is kept, and named.
    """
    # The containers run as other users, and none of these files holds a secret.
    umask = os.umask(0o022)
    try:
        _write_all(folder)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror}") from None
    finally:
        os.umask(umask)
    start = f"To start, put GRAFANA_PASSWORD=... in {folder / '.env'}. Then, in that folder:"
    print_lines(["", start, "docker compose up -d"], aside=False)


def _write_all(folder: Path) -> None:
    """Write each file that is missing or outdated, but keep those that the user has changed."""
    folder.mkdir(parents=True, exist_ok=True)
    checksums = folder / _CHECKSUMS
    checksums.touch()
    lines = checksums.read_text("utf-8", "replace").splitlines()
    written = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    try:
        for name, content in [*_packaged_files(files("tooltrace.grafana")), _CLICKHOUSE_SCRIPT]:
            path = folder / name
            present = _digest(path.read_bytes()) if path.exists() else None
            if present == _digest(content):
                click.echo(f"unchanged  {name}")
            elif present is None or present == written.get(name):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
                click.echo(f"{'updated' if present else 'wrote':<10} {name}")
            else:
                click.echo(f"kept       {name}: it has your changes; delete it to get the original")
                continue
            written[name] = _digest(content)
    finally:
        checksums.write_text("".join(f"{d}  {name}\n" for name, d in written.items()), "utf-8")


def _packaged_files(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each file in `folder` that is not Python code."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _packaged_files(entry, f"{prefix}{entry.name}/")
        elif not entry.name.endswith((".py", ".pyc")):
            yield prefix + entry.name, entry.read_bytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
