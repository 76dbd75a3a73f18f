"""Renders the templates. All recorded text reaches a page through here, and is escaped."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import jinja2
import msgspec
import streamlit as st
from markupsafe import Markup

from tooltrace._analysis import wording
from tooltrace._analysis.calls import SEARCH_LIMIT
from tooltrace._analysis.finding import ALL_TOOLS, Finding
from tooltrace._analysis.health import judged_calls
from tooltrace._analysis.views.silence import silent_seconds
from tooltrace._config import mute_lines, read_file
from tooltrace._config.file_finding import FILE_NAME, searched_folders
from tooltrace._model.record import FAILURES, UNKNOWN_TOOL

from . import _cards, _zone
from ._address import current_link, link, refiltered_link, scope_from_query, unfiltered_link

_DAY_SECONDS = 86_400
_MUTE_DURATION = timedelta(days=7)
# These control characters would hide or reorder the text around them.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def render(macro: str, /, **values: object) -> str:
    """Return the HTML of `file.macro` in the templates folder."""
    file, name = macro.split(".")
    return str(getattr(_templates.get_template(f"{file}.html").module, name)(**values))


def draw(macro: str, /, **values: object) -> None:
    """Add the HTML of `file.macro` to the page, unless it is empty."""
    if html := render(macro, **values).strip():
        st.html(html)


def _printable(value: object) -> object:
    """Prepare a value for a template: spell out control characters, and show None as a dash."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], value)
    return wording.NOTHING if value is None else value


def _indent_json(text: str) -> str:
    try:
        return msgspec.json.format(text, indent=2)
    except (msgspec.DecodeError, RecursionError):
        return text


def _format_age(at: datetime) -> str:
    """Return how long ago a time was, such as "45 s" or "3 days"."""
    return _format_elapsed(max((datetime.now(UTC) - at).total_seconds(), 0))


def _format_elapsed(seconds: float) -> str:
    if seconds >= 2 * _DAY_SECONDS:
        return f"{seconds / _DAY_SECONDS:,.0f} days"
    return f"{seconds:.0f} s" if seconds < 120 else wording.duration(seconds)


def _mute_lines_for(finding: Finding) -> str:
    """Return the lines for `tooltrace.toml` that mute the finding for a week."""
    until = (datetime.now(UTC) + _MUTE_DURATION).astimezone(_zone.display_zone()).date()
    return mute_lines(key=finding.key, until=until, reason="Say why here")


def _config_path() -> Path | None:
    """Return the file that the board reads, or where it would find one. None if files are off."""
    return read_file().path or next((folder / FILE_NAME for folder in searched_folders()), None)


def _has_period_ended() -> bool:
    """Say whether the period in the page's address lies wholly in the past."""
    now = datetime.now(UTC)
    return scope_from_query(st.query_params.to_dict(), now).has_ended(now)


def _format_amount(value: float | None) -> str:
    """Format a cost with two decimals, or with two significant digits if it is under 1."""
    if value is None:
        return wording.NOTHING
    return f"{value:,.2f}" if value >= 1 else f"{value:.2g}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("tooltrace.dashboard"),
    autoescape=True,
    auto_reload=False,
    finalize=_printable,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    # A tag's indent is kept, since it may be the only space between two sentences.
    lstrip_blocks=False,
)
_templates.globals.update(
    cards=_cards,
    link=link,
    current_link=current_link,
    refiltered_link=refiltered_link,
    unfiltered_link=unfiltered_link,
    config_path=_config_path,
    has_period_ended=_has_period_ended,
    plural=wording.plural,
    judged_calls=judged_calls,
    silent_seconds=silent_seconds,
    zone_name=_zone.zone_name,
    ALL_TOOLS=ALL_TOOLS,
    FAILURES=sorted(FAILURES),
    SEARCH_LIMIT=SEARCH_LIMIT,
    UNKNOWN_TOOL=UNKNOWN_TOOL,
)
_templates.filters.update(
    age=_format_age,
    amount=_format_amount,
    bounded=wording.bounded_duration,
    compact=wording.compact,
    duration=wording.duration,
    in_zone=_zone.convert_times,
    indented=_indent_json,
    json=lambda value: msgspec.json.encode(value).decode(),
    elapsed=_format_elapsed,
    moment=_zone.format_moment,
    mute=_mute_lines_for,
    number=lambda value: wording.NOTHING if value is None else f"{value:,.0f}",
    objective=wording.objective,
    percent=wording.percent,
    period=_zone.format_period,
)
