"""Finds the model that asked for a call. Tracers name it on the model's span, beside the tool's."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable

from tooltrace._intake.formats.otlp.conventions import MODEL_KEYS, tool_name
from tooltrace._intake.formats.otlp.decoding import Span

_KIND_KEYS = ("gen_ai.operation.name", "openinference.span.kind", "llm.request.type")


class ModelLookup:
    """Indexes an export's model requests by the spans around them."""

    def __init__(self, spans: list[Span], ancestors_of: Callable[[Span], list[Span]]) -> None:
        # For each span, the ends and the models of the requests anywhere below it.
        self._below: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
        for span in sorted(spans, key=lambda span: span.end_ns):
            if (model := span.text(*MODEL_KEYS)) and _writes_replies(span):
                for inner in (span, *ancestors_of(span)):
                    if tool_name(inner):
                        break  # A model that a tool consults asks for nothing outside it.
                    self._below[span.trace_id, inner.parent_span_id].append((span.end_ns, model))

    def model_of(self, span: Span, ancestors: list[Span]) -> str | None:
        """Return the model that asked for a tool span's call, if the export shows it.

        That is the model that answered last before the call, in the nearest enclosing span with
        any.
        """
        for inner in (span, *ancestors):
            if model := inner.text(*MODEL_KEYS):
                return model
            if inner is not span and tool_name(inner):
                break
            requests = self._below.get((span.trace_id, inner.parent_span_id), [])
            at = bisect_right(requests, span.start_ns, key=lambda request: request[0])
            if at and inner.parent_span_id:
                return requests[at - 1][1]
        return None


def _writes_replies(span: Span) -> bool:
    """Say whether a model's span is for generating text, and not for embedding or reranking."""
    return not (span.text(*_KIND_KEYS) or "").lower().startswith(("embed", "rerank"))
