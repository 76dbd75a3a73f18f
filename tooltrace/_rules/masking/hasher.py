"""Fingerprints that show two values to be equal and say nothing else about them."""

import os
from hashlib import blake2b

FINGERPRINT_CHARS = 17


class Hasher:
    """Keyed, so that a masked value cannot be found by hashing guesses."""

    def __init__(self, key: str | bytes) -> None:
        # BLAKE2 is safe to key by prefix. Its keyed mode would add a block to every call.
        prefix = blake2b(os.fsencode(key), digest_size=32).digest()
        self._start = blake2b(prefix, digest_size=8).copy

    def digest(self, data: bytes) -> str:
        """Return 16 hex digits."""
        state = self._start()
        state.update(data)
        return state.hexdigest()

    def fingerprint(self, text: str) -> str:
        """Return what follows the masked form of `text`, so that it can be found and told apart."""
        return f"#{self.digest(text.encode(errors='replace'))}"
