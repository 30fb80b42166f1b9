"""The detector for the entities that occur in prose: people's names and postal addresses."""

from collections.abc import Iterator, Sequence

from foldline.config import Redaction
from foldline.ner import load_name_model
from foldline.redact.decoding import PRESENTATION_ENCODINGS, decode_texts, find_in_decoded_texts
from foldline.redact.findings import Finding, overlaps_any, resolve_overlaps
from foldline.redact.person_names import find_names
from foldline.redact.postal_addresses import find_addresses
from foldline.redact.prose import Passage, iter_passages
from foldline.redact.rules.family import FIELD_VALUE_MARKER


class EntityDetector:
    """Creating one loads the model, if `config.entities` needs it."""

    def __init__(self, config: Redaction) -> None:
        self._finds_addresses = "address" in config.entities
        self._model = load_name_model(config.person_model) if "person" in config.entities else None

    def find_in_batch(self, texts: Sequence[str], field_names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
        prefixes = [f"{name}{FIELD_VALUE_MARKER}" if name.isprintable() else "" for name in field_names]
        return find_in_decoded_texts(texts, decode_texts(texts, PRESENTATION_ENCODINGS), self._find_values, prefixes)

    def _find_values(self, batch_text: str) -> list[Finding]:
        passages = list(_iter_batch_passages(batch_text))
        addresses = resolve_overlaps(finding for passage in passages for finding in find_addresses(passage))
        names = find_names(self._model, passages) if self._model else []
        if not self._finds_addresses:
            return names
        return addresses + [name for name in names if not _is_covered(name, addresses)]


def _is_covered(name: Finding, addresses: list[Finding]) -> bool:
    """Return whether `name` is part of a street's name."""
    ends = (Finding(name.start, name.start + 1, ""), Finding(name.end - 1, name.end, ""))
    return all(overlaps_any(end, addresses) for end in ends)


def _iter_batch_passages(batch_text: str) -> Iterator[Passage]:
    offset = 0
    for prefixed_text in batch_text.split("\0"):
        field_name, marker, text = prefixed_text.partition(FIELD_VALUE_MARKER)
        if marker:
            yield from iter_passages(text, offset + len(field_name) + 1, field_name)
        else:
            yield from iter_passages(prefixed_text, offset)
        offset += len(prefixed_text) + 1
