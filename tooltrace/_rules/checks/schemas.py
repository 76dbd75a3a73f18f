"""Looks into the JSON Schema of a parameter, through its references and alternatives."""

from collections.abc import Iterator, Mapping
from typing import Any

from tooltrace._rules.checks.definition import Schema

_TYPING_KEYS = {"type", "enum", "const", "properties", "items", "$ref"}


def variants(part: Any, root: Schema, seen: tuple[str, ...] = ()) -> Iterator[Schema]:
    """Yield each schema that a parameter's value may follow, but for that of null."""
    if not isinstance(part, Mapping):
        yield {}
    elif isinstance(reference := part.get("$ref"), str) and (
        target := _resolve_reference(reference, root)
    ):
        if reference not in seen:
            yield from variants(target, root, (*seen, reference))
    elif isinstance(options := part.get("anyOf") or part.get("oneOf") or part.get("allOf"), list):
        for option in options:
            yield from variants(option, root, seen)
    elif part.get("type") != "null":
        yield dict(part)


def is_untyped(part: Any, root: Schema) -> bool:
    """Say whether any of a parameter's variants lacks a type."""
    return any(_TYPING_KEYS.isdisjoint(form) for form in variants(part, root))


def is_described(part: Any, root: Schema) -> bool:
    """Say whether a parameter, or any of its variants, has a description."""
    forms = [part, *variants(part, root)] if isinstance(part, Mapping) else []
    return any(str(form.get("description") or "").strip() for form in forms)


def has_type(part: Any, root: Schema, kind: str) -> bool:
    """Say whether any of a parameter's variants has the JSON type `kind`."""
    return any(kind in str(form.get("type")) for form in variants(part, root))


def choices(part: Any, root: Schema) -> list[object]:
    """Return the values that a parameter's `enum` or `const` allows."""
    forms = list(variants(part, root))
    listed = [value for form in forms for value in form.get("enum") or ()]
    return listed + [form["const"] for form in forms if "const" in form]


def nests_deeper(part: Any, root: Schema, levels: int, steps: int = 12) -> bool:
    """Say whether a parameter holds more than `levels` levels of objects.

    `steps` bounds the recursion, since a list may be defined as a list of itself.
    """
    for form in variants(part, root) if steps else ():
        if "items" in form and nests_deeper(form["items"], root, levels, steps - 1):
            return True
        properties = form.get("properties")
        inner = list(properties.values()) if isinstance(properties, Mapping) else []
        if isinstance(values := form.get("additionalProperties"), Mapping):
            inner.append(values)
        if inner and (
            not levels or any(nests_deeper(p, root, levels - 1, steps - 1) for p in inner)
        ):
            return True
    return False


def _resolve_reference(reference: str, root: Any) -> Any:
    """Return the part of the schema that a local `$ref` points to, or None."""
    for step in reference.split("/")[1:]:
        root = root.get(step) if isinstance(root, Mapping) else None
    return root if reference.startswith("#") else None
