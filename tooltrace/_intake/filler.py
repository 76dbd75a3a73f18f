"""Refuses a file that would keep `import` busy out of all proportion to what it holds."""

import io
from typing import Any, BinaryIO

from tooltrace._errors import InputError

# Blank space around and between lines, beyond as much as there is text.
MAX_BLANK_CHARS = 2 * 2**20
# What any compressed file may unpack to, and how much more for each of its bytes. Real calls have
# ids and times of their own, which take several bytes each however well the rest packs.
FREE_UNPACKED_CHARS, CHARS_PER_PACKED_BYTE = 32 * 2**20, 200
FREE_UNPACKED_VALUES, VALUES_PER_PACKED_BYTE = 50_000, 1


class FillerError(InputError):
    """A file is mostly blank space, or unpacks to far more than real calls would."""


class CountingReader(io.RawIOBase):
    """Counts the bytes that are read from a file, which a pipe cannot tell."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.bytes_read = 0

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self.bytes_read += len(data)
        return len(data)


class FillerLimits:
    """Counts one file's characters and values, and raises FillerError past the limits.

    `packed` counts the compressed bytes that have been read, if the file is compressed.
    """

    def __init__(self, packed: CountingReader | None) -> None:
        self._packed = packed
        self._blank_chars = self._text_chars = self._values = 0

    def count_line(self, length: int, length_without_blanks: int) -> None:
        """Count a line's characters, and refuse a file that is mostly blank space."""
        self._text_chars += length_without_blanks
        self._blank_chars += length - length_without_blanks
        if self._blank_chars > self._text_chars + MAX_BLANK_CHARS:
            raise FillerError(
                f"it has over {MAX_BLANK_CHARS // 2**20} MiB more blank space than text: "
                "remove the blank lines"
            )

    def count_value(self, value: object) -> None:
        """Count a JSON value, and refuse a compressed file that has unpacked to too much."""
        if self._packed is None:
            return
        items = value if isinstance(value, list) else [value]
        self._values += max(1, sum(len(i) or 1 if isinstance(i, list) else 1 for i in items))
        size = self._packed.bytes_read
        if (
            self._text_chars + self._blank_chars
            > FREE_UNPACKED_CHARS + CHARS_PER_PACKED_BYTE * size
        ):
            excess = f"over {CHARS_PER_PACKED_BYTE} times its size"
        elif self._values > FREE_UNPACKED_VALUES + VALUES_PER_PACKED_BYTE * size:
            excess = "more JSON values than it has bytes"
        else:
            return
        raise FillerError(f"it unpacks to {excess}. If that is right, unpack it first")
