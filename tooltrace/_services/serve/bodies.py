"""Reads a request's body, and refuses an oversized body without holding it in memory."""

import asyncio
import gzip
import zlib
from typing import IO

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tooltrace._intake.json_files import MAX_EXPORT_BYTES

IN_MEMORY_BYTES = 2**20
_UPLOAD_SECONDS = 60


def is_gzipped(request: Request) -> bool:
    """Return whether the body is gzipped. Refuse any other encoding."""
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise HTTPException(415, "Content-Encoding must be gzip, or absent")
    return encoding.endswith("gzip")


async def receive_into(request: Request, file: IO[bytes], limit: int = MAX_EXPORT_BYTES) -> None:
    """Copy the request's body to `file`. Refuse a body that is too slow, or over `limit` bytes."""
    check_size(int(request.headers.get("content-length", 0)), limit)
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                check_size(file.tell() + len(chunk), limit)
                file.write(chunk)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"the body did not arrive within {_UPLOAD_SECONDS} s") from None
    except OSError as error:
        raise HTTPException(503, f"cannot keep the body: {error.strerror}") from None


def read(file: IO[bytes], *, gzipped: bool) -> bytes:
    """Return the body that `receive_into` wrote to `file`, unzipped if need be."""
    file.seek(0)
    if not gzipped:
        return file.read()
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as unzipped:
            # Seeking unzips and discards, which gives the size at no cost in memory.
            check_size(unzipped.seek(MAX_EXPORT_BYTES + 1))
            unzipped.seek(0)
            return unzipped.read()
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "the body is not valid gzip") from None


def check_size(size: int, limit: int = MAX_EXPORT_BYTES) -> None:
    """Refuse the request if `size` is over the limit."""
    if size > limit:
        raise HTTPException(413, f"the body is over {limit // 2**20} MiB")
