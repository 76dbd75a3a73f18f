"""Fingerprints that show two values to be equal and say nothing else about them."""

from hashlib import blake2b


class Hasher:
    """Keyed, so that a masked value cannot be found by hashing guesses."""

    def __init__(self, key: bytes) -> None:
        # BLAKE2 is safe to key by prefix. Its keyed mode would add a block to every call.
        self._start = blake2b(blake2b(key, digest_size=32).digest(), digest_size=8).copy

    def digest(self, data: bytes) -> str:
        """Return 16 hex digits."""
        state = self._start()
        state.update(data)
        return state.hexdigest()
