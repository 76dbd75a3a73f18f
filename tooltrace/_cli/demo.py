"""`tooltrace demo` runs the example agent, and then shows its tools' health."""

import shlex
import tempfile
import threading
from pathlib import Path

import click

from tooltrace import _config
from tooltrace._errors import InputError, require_extra
from tooltrace._model import journal_format

_HOST = "127.0.0.1"


@click.command()
@click.option("--no-board", is_flag=True, help="Only run the agent.")
@click.option("--store", metavar="FOLDER", help="Record there, and not in a scratch store.")
@click.option("--port", type=click.IntRange(1, 65535), default=8501, help="The board's port.")
def command(no_board: bool, store: str | None, port: int) -> None:
    """Run an example agent, with no key or network, and open the board."""
    require_extra("all", "langchain", *(() if no_board else ("streamlit",)))
    from rich.progress import track

    from tooltrace._cli import board
    from tooltrace._cli._terminal import print_lines

    _config.load()
    if not no_board:
        board.check_port_free(_HOST, port)
    folder = _writable_store(store or tempfile.mkdtemp(prefix="tooltrace-demo-"))
    # LangChain takes seconds to import, which a refusal should not wait for.
    from tooltrace._demo.agent import CONVERSATIONS, run_conversations
    from tooltrace._demo.tools import run_long_call

    click.echo("The model is scripted, so no key or network is needed.")
    click.echo("The agent and its tools are real, and so is every failure, retry and cache hit.")
    click.echo("The times are made up, so that the conversations span four days.")
    with tempfile.TemporaryDirectory() as shop:
        for _ in track(run_conversations(Path(shop), folder), "Conversations", CONVERSATIONS):
            pass
        flag = f"--store {shlex.quote(str(folder))}"
        commands = ("report --since all", "tools --since all", "compare 1.0 1.1")
        print_lines(
            ["In the terminal:", *(f"  tooltrace {c} {flag}" for c in commands)], aside=False
        )
        if no_board:
            return
        closing = threading.Event()
        watcher = threading.Thread(target=run_long_call, args=(closing, Path(shop)))
        watcher.start()
        try:
            board.serve_board(folder, _HOST, port, open_browser=True)
        finally:
            closing.set()
            watcher.join()


def _writable_store(given: str) -> Path:
    """Create the store at the given location, and return its folder. Refuse a URL."""
    folder = _config.store_location(given)
    if not isinstance(folder, Path):
        raise InputError("the demo needs a folder as its store")
    try:
        journal_format.create_store(folder)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    return folder
