"""Evidently made-up values, which test code and documentation are full of."""

import re

# A generic local part at a domain that is reserved for examples or that tests commonly use.
_GENERIC_WORD = (
    "test(?:er|ing)?|user|foo|bar|baz|example|sample|demo|dummy|fake|mock|admin|author|someone|somebody|nobody|email"
    "|mail|name|you|your|me|dev|new|other|another|existing|valid|invalid|ci|bot"
)
_FIXTURE_ADDRESS = re.compile(
    rf"(?i)(?:[a-z]|(?:{_GENERIC_WORD})(?:[._+-]?(?:{_GENERIC_WORD})){{0,2}})[._-]?[0-9]{{0,3}}@"
    r"(?:(?:[\w-]+\.)*(?:example\.(?:com|org|net)|example|test|invalid|localhost)|(?:test|domain|foo|bar)\.(?:com|local))"
)


def is_fixture_address(value: str) -> bool:
    """Return whether `value` is evidently made up, as `test@example.com` is."""
    return bool(_FIXTURE_ADDRESS.fullmatch(value))
