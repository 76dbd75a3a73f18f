"""Prints a table of figures, with a name on each row, to fit the terminal."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tooltrace._cli._terminal import escape_unprintable, print_indented

_INDENT = 4


class TableRow(NamedTuple):
    name: str
    cells: Sequence[str]
    mark: str = " "
    style: str = ""
    # Lines under the row, each with its style.
    notes: Sequence[tuple[str, str]] = ()


def print_table(out: Console, titles: Sequence[str], rows: Sequence[TableRow]) -> None:
    """Print the rows under `titles`, the first of which heads the column of names."""
    rows = [TableRow(titles[0], titles[1:], style="bold"), *rows]
    widths = [max(map(len, cells)) + 2 for cells in zip(*(row.cells for row in rows), strict=True)]
    longest = max(cell_len(escape_unprintable(row.name)) for row in rows)
    room = max(min(longest, out.width - sum(widths) - 2), 0)
    for row in rows:
        mark, name = row.mark, escape_unprintable(row.name)
        if cell_len(name) > room:
            # A name is never cut, since it may differ from another only at its end.
            out.print(Text(f"{mark} {name}", row.style), overflow="fold")
            mark, name = " ", ""
        figures = "".join(cell.rjust(width) for cell, width in zip(row.cells, widths, strict=True))
        line = f"{mark} {name}{' ' * (room - cell_len(name))}{figures}"
        out.print(Text(line, row.style), soft_wrap=True)
        for text, style in row.notes:
            print_indented(out, text, _INDENT, style)
