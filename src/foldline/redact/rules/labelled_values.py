"""Applies the rules for labelled personal data to a value whose label is elsewhere: in a header, record or question."""

from collections.abc import Iterator, Sequence

from foldline.redact.findings import Finding
from foldline.redact.rules import account_numbers, identity_numbers, phone_numbers
from foldline.redact.rules.matcher import BuiltInDetector, RuleMatcher

LABELS = (
    rf"{identity_numbers.LABELS}|ssn|social[ _-]?security|(?:tele)?phone|mobile|cell|(?:contact|callback)[ _-]?number"
)

_MATCHER = RuleMatcher([account_numbers.FAMILY, phone_numbers.FAMILY, identity_numbers.FAMILY])
_DETECTOR = BuiltInDetector(_MATCHER, ())


def find_labelled_values(text: str, spans: Sequence[tuple[int, int]], label: str) -> Iterator[Finding]:
    """Yield the values that are found if each of the `spans` of `text` follows `label`."""
    if not (spans and _MATCHER.get_field_prefix(label)):
        return
    values = [text[start:end] for start, end in spans]
    # The rules expect capital letters in a document number, which a person may type without them.
    values = [value.upper() if value.isascii() else value for value in values]
    field_name = "cvv" if label.lower() == "security code" else label  # the card was named elsewhere
    for index, finding in _DETECTOR.find_in_batch(values, [field_name] * len(values)):
        offset, _ = spans[index]
        yield finding.replace_span(offset + finding.start, offset + finding.end)
