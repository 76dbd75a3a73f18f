"""Writes to a terminal in such a way that recorded text cannot act as markup or controls."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from io import TextIOWrapper

import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn
from rich.text import Text

from tooltrace._rules.masking.printable import escape_unprintable as escape_unprintable

# JSON escapes the C0 controls itself, but not the C1 controls, bidi controls or line separators.
_UNSAFE_IN_JSON = re.compile(r"[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


def make_console(*, stderr: bool = False) -> Console:
    """Return a console that reads no markup or emoji codes in what it prints."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return _PipeAwareConsole(stderr=stderr, markup=False, emoji=False, highlight=False)


class _PipeAwareConsole(Console):
    def on_broken_pipe(self) -> None:
        # Rich would exit with 1, which here means a failed gate.
        raise BrokenPipeError


def print_note(message: str) -> None:
    """Print a line on standard error, where it does not mix with the command's output."""
    make_console(stderr=True).print(escape_unprintable(message), soft_wrap=True)


@contextmanager
def progress_bar(title: str, notable_bytes: int = 0) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the bytes done and their total, and draws a bar.

    If standard error is no terminal, print one line instead, and only if the total reaches
    `notable_bytes`.
    """
    errors = make_console(stderr=True)
    columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    bar = Progress(*columns, console=errors, transient=True, redirect_stdout=False)

    def show(done: int, total: int) -> None:
        if not bar.task_ids:
            bar.add_task("")
            if errors.is_terminal:
                bar.start()
            elif total >= notable_bytes:
                print_note(f"{title}: {total / 2**20:,.0f} MiB...")
        bar.update(bar.task_ids[0], completed=done, total=total)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def until_pipe_closes() -> Iterator[None]:
    """End the block quietly if the reader of the output leaves, as `head` does."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def write_json(value: object, *, indent: int | None = None) -> None:
    """Write a value and a line break to standard output, as UTF-8 whatever the locale."""
    data = msgspec.json.encode(value)
    if indent is not None:
        data = msgspec.json.format(data, indent=indent)
    if not data.isascii() or b"\x7f" in data:
        data = _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
    sys.stdout.buffer.write(data + b"\n")


def local_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def print_indented(out: Console, text: str, indent: int, style: str = "", label: str = "") -> None:
    """Print recorded text after an indent and a label, and wrap it.

    Later lines are indented past the label, so that recorded text cannot pass for a label.
    """
    margin = " " * indent + label
    for line in Text(escape_unprintable(text), style).wrap(out, max(out.width - len(margin), 20)):
        line.rstrip()
        out.print(Text(margin) + line, soft_wrap=True)
        margin = " " * len(margin)


def print_lines(lines: list[str], *, aside: bool) -> None:
    """Print lines as plain text. With `aside` they go to standard error, to keep JSON clean."""
    with until_pipe_closes():
        for line in lines:
            make_console(stderr=aside).print(escape_unprintable(line), soft_wrap=True)
