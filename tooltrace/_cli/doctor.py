"""`tooltrace doctor`: what is in effect, and why."""

import click

from tooltrace._errors import InputError


@click.command("doctor")
@click.option(
    "--store",
    metavar="STORE",
    help="A folder, or a server's or ClickHouse's URL.  [default: the one being written]",
)
def command(store: str | None) -> None:
    """Say what is in effect and why, and what tooltrace.toml's rules do.

    Run it in your program's folder and environment. It exits with 2 if it finds a mistake in a
    setting or in the file, or a store that cannot be used.
    """
    from rich.text import Text

    from tooltrace._analysis.wording import plural
    from tooltrace._cli._checkup import run_checks
    from tooltrace._cli._terminal import escape_unprintable, make_console, until_pipe_closes

    sections, out = run_checks(store), make_console()
    with until_pipe_closes():
        for number, (title, lines) in enumerate(sections.items()):
            out.print(("\n" if number else "") + title, style="bold")
            for line in lines:
                style = {"mistake": "red", "warning": "yellow"}.get(line.level, "")
                label = f"{line.level.capitalize()}: " if style else ""
                text = "  " * (line.depth + 1) + label + escape_unprintable(line.text)
                out.print(Text(text, style), soft_wrap=True)
    mistakes = [line.text for lines in sections.values() for line in lines if line.is_mistake]
    if mistakes:
        others = f" (and {plural(len(mistakes) - 1, 'other mistake')})" if mistakes[1:] else ""
        raise InputError(mistakes[0] + others)
