"""The interface of every detector, and its implementation for a program's own function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from foldline.errors import ConfigError
from foldline.redact.findings import Finding

type DetectorFunction = Callable[[str], Iterable[Finding | tuple[int, int, str]]]


class Detector(Protocol):
    def find_in_batch(self, texts: Sequence[str], field_names: Sequence[str]) -> Iterable[tuple[int, Finding]]:
        """Return each finding with the index of its text. Findings may be unsorted and may overlap.

        `field_names[index]` is the name of the JSON field that held `texts[index]`, or an empty string.
        """


class FunctionDetector:
    """Calls `function` once per text, since it may use anchors or match any character."""

    def __init__(self, function: DetectorFunction) -> None:
        self._function = function

    def find_in_batch(self, texts: Sequence[str], field_names: Sequence[str]) -> Iterator[tuple[int, Finding]]:
        for index, text in enumerate(texts):
            if text:
                for result in self._function(text):
                    yield index, _validate_finding(result, text)


def _validate_finding(result: Finding | tuple[int, int, str], text: str) -> Finding:
    finding = result if isinstance(result, Finding) else Finding(*result)
    if not 0 <= finding.start <= finding.end <= len(text):
        raise ConfigError(
            f"a detector of `{finding.kind}` returned offsets {finding.start} to {finding.end}, "
            f"which lie outside the text of {len(text)} characters"
        )
    return finding
