"""Pairs the calls and results that their own files, or their own requests, left apart."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from tooltrace._intake.formats.transcripts.transcript import (
    TranscriptFile,
    TranscriptItem,
    UnpairedParts,
)
from tooltrace._intake.sanitizer import Sanitizer
from tooltrace._rules.transcribed import is_random


def pair_across_files(
    files: Collection[UnpairedParts], sanitizer: Sanitizer
) -> Iterator[TranscriptItem]:
    """Yield each call whose random id is also a lone result's, as if one file had held both."""
    for kind in dict.fromkeys(file.kind for file in files):
        alike = [file for file in files if file.kind is kind]
        results = {result.answer.id: result for file in alike for result in file.results}
        transcript = kind(TranscriptFile(sanitizer, None, datetime.now(UTC)))
        for call in (call for file in alike for call in file.calls):
            if is_random(call.request.id) and (result := results.pop(call.request.id, None)):
                yield from transcript.end_call(call, result)
        yield from transcript.finish()
