"""The checks that `doctor` runs. They contact nothing but the store, and show no secret."""

from tooltrace import _config
from tooltrace._analysis.contents import contents, verdict_tables
from tooltrace._analysis.rule_effects import Effects
from tooltrace._cli._checkup import frameworks, rules, setup, shipping, storage
from tooltrace._cli._checkup.line import Line
from tooltrace._cli._reading import ask_with_notices
from tooltrace._config.tokens import token_from_variable
from tooltrace._errors import InputError
from tooltrace._store import open_source, open_store
from tooltrace._store.queries import TOKEN_VARIABLE


def run_checks(given_store: str | None) -> dict[str, list[Line]]:
    """Return the lines of each section by its title. A mistake in one hides none of the others."""
    errors: list[InputError] = []
    settings = _config.load(on_error=errors.append)
    location = settings.store
    if given_store is not None:
        location = _config.check({"store": given_store})["store"]
    about_store, effects = _check_store(location, settings)
    sections = {
        "Settings": list(setup.settings_lines(settings, errors)),
        "File": list(setup.file_lines(settings.file)),
        "Rules": list(rules.rule_lines(settings, effects)) if effects else [],
        "Store": about_store,
        "Spans and metrics": list(setup.output_lines(settings)),
        "Frameworks": list(frameworks.framework_lines(settings)),
    }
    return {title: lines for title, lines in sections.items() if lines}


def _check_store(
    location: _config.StoreLocation, settings: _config.ResolvedSettings
) -> tuple[list[Line], Effects | None]:
    """Return the lines about the store, and what the file's rules do to the calls in it.

    The effects are None for a server that could not be read, since its tools are then unknown.
    """
    if location is None:
        off = Line("The store is off, so no call is kept for reports.", "warning")
        return [off, *shipping.spans_only_lines(settings)], Effects({})
    is_served = isinstance(location, _config.Server)
    lines = []
    try:
        name = str(location if is_served else open_store(location))
        lines += [Line(name), *storage.writing_lines(location)]
        if isinstance(location, _config.Server):
            lines += shipping.shipping_lines(
                location, is_reader=bool(token_from_variable(TOKEN_VARIABLE))
            )
        if is_served and not token_from_variable(TOKEN_VARIABLE):
            # A program that only records should not have this token, so its lack is no mistake.
            lines.append(Line(f"Set {TOKEN_VARIABLE} to see what the server holds."))
            return lines, None
        source = open_source(location)
        found = ask_with_notices(source, contents, verdict_tables(settings.file))
        lines += storage.content_lines(found)
        if is_served:
            lines += storage.server_lines(source, found)
    except InputError as error:
        return [*lines, Line(str(error), "mistake")], None if is_served else Effects({})
    return lines, found.effects
