"""Traces and observations as Langfuse's downloads and its API give them."""

import json
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from tooltrace._intake.formats.otlp.conversion import convert_spans
from tooltrace._intake.formats.otlp.decoding import Span, hex_id
from tooltrace._intake.formats.transcripts.transcript import parse_time
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.messages.parts import Fields, each_fields, fields, text
from tooltrace._rules.received import ConvertedSpans

NAME = "a download from Langfuse"


def recognises(value: dict[str, Any]) -> bool:
    return bool(_observations(value)) or ("trace" in value and value.get("observations") == [])


def read(value: dict[str, Any], sanitizer: Sanitizer) -> ConvertedSpans:
    trace = fields(value.get("trace")) or value
    return convert_spans(
        (_span(observation, trace) for observation in _observations(value)), sanitizer
    )


def _observations(value: Fields) -> list[Fields]:
    """Return the observations in a trace's download, an API reply, or a single observation."""
    trace = fields(value.get("trace"))
    held = value.get("observations") or trace.get("observations") or value.get("data") or [value]
    return [one for one in each_fields(held) if one.keys() >= {"traceId", "type", "startTime"}]


def _span(observation: Fields, trace: Fields) -> Span:
    """Convert an observation to the span that Langfuse's SDK would send for it.

    If the observation came from a span, its metadata has that span's attributes, which are kept.
    """
    metadata = observation.get("metadata")
    with suppress(TypeError, ValueError, RecursionError):
        metadata = json.loads(metadata)  # type: ignore[arg-type]
    metadata = fields(metadata)
    own = {
        "langfuse.observation.type": str(observation["type"]).lower(),
        "langfuse.observation.input": observation.get("input"),
        "langfuse.observation.output": observation.get("output"),
        "langfuse.observation.model.name": observation.get("model"),
        "session.id": observation.get("sessionId") or trace.get("sessionId"),
    }
    environment = text(observation.get("environment"))
    resource = {
        "deployment.environment.name": None if environment == "default" else environment,
        "service.version": trace.get("release"),
        **fields(metadata.get("resourceAttributes")),
    }
    return Span(
        _id(observation["traceId"], 16),
        _id(observation.get("id"), 8),
        _id(observation.get("parentObservationId"), 8),
        text(observation.get("name")) or "",
        "internal",
        _nanoseconds(observation["startTime"]),
        _nanoseconds(observation.get("endTime")),
        {key: own[key] for key in own if own[key] is not None}
        | dict(fields(metadata.get("attributes"))),
        [],
        observation.get("level") == "ERROR",
        text(observation.get("statusMessage")) or "",
        text(fields(metadata.get("scope")).get("name")) or "langfuse-sdk",
        resource,
    )


def _id(given: object, size: int) -> str:
    """Return an id as hex of `size` bytes. An older SDK's id may be any text, and is hashed."""
    if (name := text(given)) is None:
        return ""
    is_hex = len(name) == 2 * size and hex_id(name, size)
    return name.lower() if is_hex else blake2b(ascii(name).encode(), digest_size=size).hexdigest()


def _nanoseconds(given: object) -> int:
    at = parse_time(given)
    return round(at.timestamp() * 1e6) * 1000 if at else 0
