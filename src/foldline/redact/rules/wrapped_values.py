"""Values that the layout of a PDF wraps across lines or pages. The extracted text starts each page with `[Page N]`."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, takewhile

from foldline.redact.batch import TextBatch
from foldline.redact.character_model import looks_generated
from foldline.redact.findings import Finding
from foldline.redact.heuristics import looks_random
from foldline.redact.rules import account_numbers, tokens
from foldline.redact.rules.family import RuleFamily, Trigger

type _FindValues = Callable[[str], Iterable[Finding]]

_PAGE_TITLE = r"\[Page [0-9]+[a-z ]*\]\n"
_PAGE_END = re.compile(rf"{_PAGE_TITLE}|\0|\Z")
_LINE_FINAL_WORD = re.compile(r"^(?>.*[ \t](?=\S))?+(\S++) ?$", re.MULTILINE)
_NEXT_FRAGMENT = re.compile(rf" ?\n(?:{_PAGE_TITLE})?([^\s\0]++)")
_WRAPPED_NUMBER = re.compile(r"\n(?<=[0-9A-Z]\n)[A-Z]{0,3}[0-9]")
_WORD_KINDS = frozenset((*tokens.FAMILY.kinds, "email"))
_MAX_FRAGMENT_COUNT = 16


def _find_in_page(find_values: _FindValues, text: str, start: int, end: int) -> Iterator[Finding]:
    page_end = _PAGE_END.search(text, end)
    assert page_end
    words = _LINE_FINAL_WORD.finditer(text, end, page_end.start())
    candidates = [fragments for word in words if len(fragments := _list_fragments(text, word)) > 1]
    batch = TextBatch(["".join(fragment[0] for fragment in fragments) for fragments in candidates])
    findings = [finding for finding in find_values(batch.text) if finding.kind in _WORD_KINDS]
    for index, finding in batch.locate_findings(findings):
        yield from _split_finding(find_values, finding, candidates[index])

    page = text[end : page_end.start()]
    for finding in find_values(page.replace("\n", " ")) if _WRAPPED_NUMBER.search(page) else ():
        if finding.kind in account_numbers.FAMILY.kinds and "\n" in page[finding.start : finding.end]:
            yield Finding(end + finding.start, end + finding.end, finding.kind)


def _list_fragments(text: str, word: re.Match[str]) -> list[tuple[str, int]]:
    """Return the text and offset of `word`, of each following line that is one word, and of the next line's first."""
    fragments = [(word[1], word.start(1))]
    offset = word.end(1)
    while len(fragments) < _MAX_FRAGMENT_COUNT and (match := _NEXT_FRAGMENT.match(text, offset)):
        fragments.append((match[1], match.start(1)))
        offset = match.end()
    return fragments


def _split_finding(find_values: _FindValues, finding: Finding, fragments: list[tuple[str, int]]) -> Iterator[Finding]:
    """Yield the parts of `finding`, whose offsets refer to the joined `fragments`, if it is wrapped after the first."""
    joined = "".join(fragment for fragment, _ in fragments)
    bounds = list(accumulate((len(fragment) for fragment, _ in fragments), initial=0))
    if finding.start >= bounds[1]:
        return

    def is_continuation(index: int) -> bool:
        part = joined[bounds[index] : min(bounds[index + 1], finding.end)]
        if not part or _has_value(find_values, part):
            return False
        is_complete = _has_value(find_values, joined[finding.start : bounds[index]])
        return not is_complete or (finding.kind != "email" and (looks_generated(part) or looks_random(part)))

    count = 1 + len(list(takewhile(is_continuation, range(1, len(fragments)))))
    value = joined[finding.start : min(bounds[count], finding.end)]
    if count > 1 and _has_value(find_values, value):
        for (fragment, offset), bound in zip(fragments[:count], bounds, strict=False):
            end = offset + min(len(fragment), finding.end - bound)
            yield Finding(offset + max(0, finding.start - bound), end, finding.kind, decoded_value=value)


def _has_value(find_values: _FindValues, word: str) -> bool:
    return any(finding.kind in _WORD_KINDS for finding in find_values(word))


def create_family(find_values: _FindValues) -> RuleFamily:
    """`find_values` scans a text with all families, whose kinds this one reports."""
    return RuleFamily(kinds=[], triggers=[Trigger(_PAGE_TITLE, partial(_find_in_page, find_values))])
