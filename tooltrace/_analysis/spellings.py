"""Lists the ways in which a text with an e-mail address may have been capitalised.

Earlier releases fingerprinted an address as it was written, so each spelling must be tried.
"""

import re
from functools import lru_cache
from itertools import islice, product

from tooltrace._rules.masking.hasher import with_lowercase_addresses

_ADDRESS = re.compile(r"(?<![\w.%+'-])([\w.%+'-]{1,64})@([\w.-]{1,255})")
_MAX_WORD_FORMS = 81


@lru_cache(maxsize=64)
def spellings(text: str) -> frozenset[str]:
    """Return `text`, the form that is fingerprinted today, and the likely earlier forms."""
    lower = with_lowercase_addresses(text)
    found = {text, lower}
    if address := _ADDRESS.search(lower):
        before, after = lower[: address.start()], lower[address.end() :]
        name, domain = address.groups()
        domains = {domain, domain.capitalize(), domain.title(), domain.upper()}
        domains.add(re.sub(r"^[^.]+", lambda first: first[0].upper(), domain))
        found |= {f"{before}{n}@{d}{after}" for n in _forms_of(name) for d in domains}
    return frozenset(found)


def _forms_of(name: str) -> set[str]:
    """Return the likely forms of what precedes the @, such as `Ann.LEE` and `AnnLee`."""
    words = re.split(r"([\W\d_]+)", name)
    each_word = product(*(dict.fromkeys((word, word.title(), word.upper())) for word in words))
    forms = {name.title(), name.upper(), *map("".join, islice(each_word, _MAX_WORD_FORMS))}
    for start in (name, name.capitalize(), name.title()):
        forms |= {start[:at] + start[at].upper() + start[at + 1 :] for at in range(len(start))}
    return forms
