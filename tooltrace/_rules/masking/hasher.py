"""Fingerprints that show two values to be equal and say nothing else about them.

A masked value ends in `#<key id>#<digest>`. Earlier releases wrote only `#<digest>`.
"""

import os
import re
from hashlib import blake2b

# The length of `#<digest>`, by which a value is looked up, and the length of `#<key id>`.
FINGERPRINT_CHARS = 17
KEY_ID_CHARS = 7
FINGERPRINT_PATTERN = "(#[0-9a-f]{6})?#[0-9a-f]{16}"
_WORD = re.compile(r"[\w.%+'@-]+")


class Hasher:
    """Hashes values with a key, so that a masked value cannot be found by hashing guesses."""

    def __init__(self, key: str | bytes) -> None:
        # BLAKE2 is safe to key by prefix. Its keyed mode would add a block to every call.
        prefix = blake2b(os.fsencode(key), digest_size=32).digest()
        self._start = blake2b(prefix, digest_size=8).copy
        # The key's id lets a reader see that a fingerprint was made with a key that it lacks.
        self.key_id = f"#{blake2b(prefix, digest_size=3, person=b'key id').hexdigest()}"

    def digest(self, data: bytes) -> str:
        """Return the keyed hash of `data` as 16 hex digits."""
        state = self._start()
        state.update(data)
        return state.hexdigest()

    def fingerprint(self, text: str) -> str:
        """Return the `#<digest>` of exactly this text."""
        return f"#{self.digest(text.encode(errors='replace'))}"

    def suffix(self, text: str) -> str:
        """Return what follows the masked form of `text`, so that it can be found and told apart."""
        return self.key_id + self.fingerprint(with_lowercase_addresses(text))


def with_lowercase_addresses(text: str) -> str:
    """Return `text` with its e-mail addresses in lower case. The rest keeps its case."""
    if "@" not in text:
        return text
    return _WORD.sub(lambda word: word[0].lower() if "@" in word[0] else word[0], text)
