"""The spellings by which a conversation refers to a person whose name it has masked."""

import re

_NAME_WORD = re.compile(r"[^\W\d_][\w'’-]+")
_NAME_PART = re.compile(r"[^\W\d_]{3,}")
# In another case than the name's, these would mostly be the ordinary word.
_ORDINARY_WORD = re.compile(
    r"(?i)van|von|de[lnr]|dos|ten|ter|bin|the|and|mrs|miss|will|may|mark|bill|grant|chase|drew|hope|joy|grace|rose|sue"
    r"|pat|rob|bob|max|min|ray|art|don|guy|rich|frank|dawn|faith|april|june|august|summer|sun|son|man|can|you|her|his"
    r"|long|short|little|young|white|black|brown|green|gr[ae]y|gold|silver|king|hill|hall|park|wood|stone|field|lane"
    r"|west|east|north|south|day|week|best|good|love|price|cash|page|post|bell|ball|case|read|cook|house|church|bank"
    r"|banks|power|powers|rice|fox|hunt|lake|street|strong|cross|key|law|low|new|free|small|story|rush|wall|home|user"
    r"|test|customer|support|team"
)


def list_name_spellings(name: str) -> set[str]:
    """Return `name` and each of its words. The words of a full name also match in any case, and joined."""
    words = _NAME_WORD.findall(name)
    spellings = {name.upper(), *(word for word in words if word[0].isupper())}
    parts = [part for part in _NAME_PART.findall(name) if not _ORDINARY_WORD.fullmatch(part)]
    spellings.update(part.capitalize() for part in parts)
    if len(words) > 1:  # a false finding is mostly one word, which must not spread to the identifiers of code
        spellings.add(name.lower())
        joined_names = [separator.join(order) for separator in ("_", "") for order in (words, words[::-1])]
        spellings.update(spelling for joined in joined_names for spelling in (joined, joined.lower(), joined.upper()))
        spellings.update(spelling for part in parts for spelling in (part, part.lower(), part.upper()))
    return spellings
