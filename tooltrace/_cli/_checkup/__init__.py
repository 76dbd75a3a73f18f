"""What `doctor` looks at. It contacts nothing but the store, and shows no secret."""

from tooltrace import _config
from tooltrace._analysis.rule_effects import Effects, rule_effects
from tooltrace._cli._checkup import rules, setup, storage
from tooltrace._cli._checkup.line import Line
from tooltrace._cli._reading import loaded
from tooltrace._errors import InputError
from tooltrace._store import open_store


def examine(given_store: str | None) -> dict[str, list[Line]]:
    """Return the lines of each section. A mistake in one does not keep the others from showing."""
    errors: list[InputError] = []
    settings = _config.load(on_error=errors.append)
    location = settings.store
    if given_store is not None:
        location = _config.check({"store": given_store})["store"]
    about_store, effects = _examine_store(location, settings)
    sections = {
        "Settings": list(setup.settings_lines(settings, errors)),
        "File": list(setup.file_lines(settings.file)),
        "Rules": list(rules.rule_lines(settings, effects)),
        "Store": about_store,
        "Spans and metrics": list(setup.output_lines(settings)),
        "Frameworks": list(setup.framework_lines(settings)),
    }
    return {title: lines for title, lines in sections.items() if lines}


def _examine_store(
    location: _config.StoreLocation, settings: _config.ResolvedSettings
) -> tuple[list[Line], Effects]:
    lines, effects = [], Effects({})
    if location is None:
        return [Line("The store is off, so no call is kept for reports.", "warning")], effects
    try:
        store = open_store(location)
        lines += [Line(str(store)), *storage.writing_lines(location)]
        with loaded(store) as session:
            lines += storage.content_lines(session)
            effects = rule_effects(session, settings.file)
    except InputError as error:
        lines.append(Line(str(error), "mistake"))
    return lines, effects
