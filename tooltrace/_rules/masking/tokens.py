"""Estimates how many tokens a model reads, with no tokenizer.

Each kind of character has a weight, which is summed over a sample of the text. The weights were
fitted to `o200k_base` on the public recordings and the Chinese Debian Reference. Other tokenizers
differ, most of all on Chinese. `benchmarks/tokens.py` measures the error.
"""

from zlib import adler32

from tooltrace._rules.masking.introspection import instance_attributes

# Providers charge for an image by its size. This is about a megapixel.
MEDIA_TOKENS = 1_000
_MEDIA_TYPES = frozenset(
    {"image", "image_url", "input_image", "audio", "input_audio", "video", "file", "input_file"}
    | {"document", "binary", "image-url"}
)
_PAYLOAD_KEYS = {"data", "base64", "image_url", "input_audio", "source", "file", "file_data"}
# The weights of this many characters must add up to less than Adler-32's modulus, 65,521.
_WINDOWS, _WINDOW_CHARS = 6, 64
SAMPLE_CHARS = _WINDOWS * _WINDOW_CHARS

# Hundredths of a token for each byte of UTF-8. A character's first byte carries all its weight.
_LOWER, _UPPER, _DIGIT = 20, 38, 70
_WEIGHTS = bytearray([55] * 0x80 + [0] * 0x40 + [30] * 0x20 + [25] * 3 + [71] * 13 + [150] * 16)
_WEIGHTS[ord("a") : ord("z") + 1] = [_LOWER] * 26
_WEIGHTS[ord("A") : ord("Z") + 1] = [_UPPER] * 26
_WEIGHTS[ord("0") : ord("9") + 1] = [_DIGIT] * 10
_WEIGHTS[ord(" ")], _WEIGHTS[ord("\n")], _WEIGHTS[ord("\r")] = 4, 110, 0
_TO_WEIGHTS = bytes(_WEIGHTS)
# Keys, hashes and base64 break into far more tokens than words do.
_NEW_CASE, _AFTER_DIGIT = bytes([_LOWER, _UPPER]), bytes([_DIGIT, _LOWER])


def estimate_tokens(text: str, chars: int | None = None) -> int:
    """Estimate from a sample of `text`, which may itself be a sample of `chars` characters."""
    chars = len(text) if chars is None else chars
    if len(text) > SAMPLE_CHARS:
        step = len(text) // _WINDOWS
        text = "".join([text[at : at + _WINDOW_CHARS] for at in range(step // 2, len(text), step)])
    weights = text.encode("utf-8", "replace").translate(_TO_WEIGHTS)
    # Adler-32 starts with the sum of the bytes, which is far quicker to get than with `sum`.
    hundredths = adler32(weights, 0) & 0xFFFF
    hundredths += 158 * weights.count(_NEW_CASE) + 70 * weights.count(_AFTER_DIGIT)
    return chars and (round(hundredths * chars / (100 * len(text))) or 1)


def is_media(block: object) -> bool:
    """Say whether a block is an image, a sound or a file, which the model does not read as text."""
    fields = block if type(block) is dict else instance_attributes(block)
    kind = fields.get("type", fields.get("kind"))
    return type(kind) is str and kind in _MEDIA_TYPES and not _PAYLOAD_KEYS.isdisjoint(fields)
