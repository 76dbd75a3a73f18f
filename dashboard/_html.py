"""Draws templates. All recorded text reaches the page through here, and is escaped on the way."""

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
from tooltrace._analysis.health import judged
from tooltrace._analysis.views.silence import silent_seconds
from tooltrace._config import mute_lines, read_file
from tooltrace._config.file_finding import FILE_NAME, searched_folders
from tooltrace._model.record import FAILURES, UNKNOWN_TOOL

from . import _cards, _zone
from ._address import link, refilter, relink, scope_of, unfiltered_link

_DAY_SECONDS = 86_400
_MUTE_LASTS = timedelta(days=7)
# Controls that would hide or reorder the text around them.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def render(macro: str, /, **values: object) -> str:
    """Return the HTML of `file.macro` in the templates folder."""
    file, name = macro.split(".")
    return str(getattr(_templates.get_template(f"{file}.html").module, name)(**values))


def draw(macro: str, /, **values: object) -> None:
    if html := render(macro, **values).strip():
        st.html(html)


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return _INVISIBLE.sub(lambda found: ascii(found[0])[1:-1], value)
    return wording.NOTHING if value is None else value


def _indented(text: str) -> str:
    try:
        return msgspec.json.format(text, indent=2)
    except (msgspec.DecodeError, RecursionError):
        return text


def _age(at: datetime) -> str:
    return _lapse(max((datetime.now(UTC) - at).total_seconds(), 0))


def _lapse(seconds: float) -> str:
    if seconds >= 2 * _DAY_SECONDS:
        return f"{seconds / _DAY_SECONDS:,.0f} days"
    return f"{seconds:.0f} s" if seconds < 120 else wording.duration(seconds)


def _mute(finding: Finding) -> str:
    until = (datetime.now(UTC) + _MUTE_LASTS).astimezone(_zone.zone()).date()
    return mute_lines(key=finding.key, until=until, reason="Say why here")


def _config_path() -> Path | None:
    """Return the file that the board reads, or where it would find one. None if files are off."""
    return read_file().path or next((folder / FILE_NAME for folder in searched_folders()), None)


def _has_period_ended() -> bool:
    now = datetime.now(UTC)
    return scope_of(st.query_params.to_dict(), now).has_ended(now)


def _amount(value: float | None) -> str:
    if value is None:
        return wording.NOTHING
    return f"{value:,.2f}" if value >= 1 else f"{value:.2g}"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("tooltrace.dashboard"),
    autoescape=True,
    auto_reload=False,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    # A tag's indent is kept, since it may be the only space between two sentences.
    lstrip_blocks=False,
)
_templates.globals.update(
    cards=_cards,
    link=link,
    relink=relink,
    refilter=refilter,
    unfiltered_link=unfiltered_link,
    config_path=_config_path,
    has_period_ended=_has_period_ended,
    counted=wording.counted,
    judged=judged,
    silent_seconds=silent_seconds,
    zone_name=_zone.name,
    ALL_TOOLS=ALL_TOOLS,
    FAILURES=sorted(FAILURES),
    SEARCH_LIMIT=SEARCH_LIMIT,
    UNKNOWN_TOOL=UNKNOWN_TOOL,
)
_templates.filters.update(
    age=_age,
    amount=_amount,
    bounded=wording.bounded_duration,
    compact=wording.compact,
    duration=wording.duration,
    in_zone=_zone.converted,
    indented=_indented,
    json=lambda value: msgspec.json.encode(value).decode(),
    lapse=_lapse,
    moment=_zone.moment,
    mute=_mute,
    number=lambda value: wording.NOTHING if value is None else f"{value:,.0f}",
    objective=wording.objective,
    percent=wording.percent,
    period=_zone.period,
)
