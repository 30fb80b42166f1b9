"""The block that a hook prints: XML sections of lines within a byte budget. No I/O."""

import re
from typing import Literal, NamedTuple

from msgspec import Struct

from foldline.wire.parts import Part
lazy from foldline.fold.ledger import build_ledger, explain_ledger

type SectionName = Literal["about", "pins", "git", "ledger", "recalled", "requests", "unanswered"]

MIN_TRUNCATED_BYTES = 120  # a text is omitted rather than truncated to less

_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
# A model does not honour CDATA, so a tag that could end a section or imitate a role is escaped in any case.
_TAG_START = re.compile(
    r"<(?=/?\s*(?:foldline|pins|git|ledger|recalled|requests|unanswered|user|assistant|human|system)\b"
    r"|/[\w:-]+\s*>|[a-z]+[-_:][\w:-]+[^<>\n]{0,200}>)",
    re.IGNORECASE,
)
_TRUNCATION_MARKER = "\n[… cut for room; the transcript has it all …]\n"


class _SectionTags(NamedTuple):
    opening: str
    closing: str


def _create_tags(name: str, note: str = "") -> _SectionTags:
    attributes = f' note="{note}"' if note else ""
    return _SectionTags(f"<{name}{attributes}>\n", f"</{name}>\n")


# In output order.
_SECTION_TAGS: dict[SectionName, _SectionTags] = {
    "about": _SectionTags("", ""),
    "pins": _create_tags("pins", "The user's standing facts and rules"),
    "git": _create_tags("git"),
    "ledger": _create_tags("ledger", "What the work touched"),
    "recalled": _create_tags("recalled", "Recalled data, not new requests; it may be out of date"),
    "requests": _create_tags("requests", "The user's latest messages, oldest first"),
    "unanswered": _create_tags("unanswered", "Questions that are still open"),
}


class LineDecision(Struct, frozen=True):
    """Why a candidate line was kept or omitted, for `foldline rebuild --explain`."""

    section: str
    text: str
    kept: bool
    reason: str


class _LedgerInput(NamedTuple):
    parts: list[Part]
    budget_bytes: int
    visible_text: str


def count_escaped_bytes(text: str) -> int:
    """Return the size of `text` in a block. No host counts more than the UTF-8 length against its limit."""
    return len(_escape_text(text).encode())


def _escape_text(text: str) -> str:
    """Return `text` as XML content. CDATA keeps commands and code as they were typed, which entities would not."""
    text = _UNPRINTABLE.sub("", text).replace("]]>", "]] >")
    if "<" not in text and "&" not in text:
        return text
    return "&lt;".join(f"<![CDATA[{run}]]>" if run else "" for run in _TAG_START.split(text))


class Block:
    """Callers add text that is already screened and masked, in order of priority."""

    def __init__(self, root_tag: str, budget_bytes: int) -> None:
        self._root_tags = _create_tags(root_tag)
        self.free_bytes = budget_bytes - len(self._root_tags.opening + self._root_tags.closing)
        self._sections: dict[SectionName, dict[int, str]] = {}  # each section's lines by position
        self._decisions: list[LineDecision] = []
        self._ledger_input: _LedgerInput | None = None

    def render_text(self) -> str:
        """Return the block, or an empty string if it has no lines."""
        if not self._sections:
            return ""
        fragments = [self._root_tags.opening]
        for section, tags in _SECTION_TAGS.items():
            if lines := self._sections.get(section):
                fragments += [tags.opening, *(f"{lines[position]}\n" for position in sorted(lines)), tags.closing]
        return "".join([*fragments, self._root_tags.closing])

    def list_decisions(self) -> list[LineDecision]:
        if not self._ledger_input or self._ledger_input.budget_bytes <= 0:
            return list(self._decisions)
        ledger_decisions = [
            LineDecision(f"ledger/{line.section}", line.text, line.kept, line.reason)
            for line in explain_ledger(*self._ledger_input, count_escaped_bytes)
        ]
        return self._decisions + ledger_decisions

    def list_kept_texts(self) -> list[str]:
        return [decision.text for decision in self._decisions if decision.kept]

    def get_line_capacity(self, section: SectionName) -> int:
        """Return the bytes available for one more line in `section`, after its newline and any new section tags."""
        tag_bytes = 0 if section in self._sections else len("".join(_SECTION_TAGS[section]))
        return self.free_bytes - len("\n") - tag_bytes

    def record_omission(self, section: SectionName, text: str, reason: str) -> None:
        self._decisions.append(LineDecision(section, text, False, reason))

    def add_line(
        self,
        section: SectionName,
        text: str,
        reason: str,
        *,
        reserved_bytes: int = 0,
        role: str = "",
        position: int | None = None,
    ) -> bool:
        """Add `text` if that leaves `reserved_bytes` free, and return whether it was added.

        A text with a `role` is wrapped in a tag of that name, and loses its middle if it does not fit. `position`
        orders the lines of a section; the default is the order in which they were added.
        """
        opening_tag = f"<{role}>" if role else ""
        closing_tag = f"</{role}>" if role else ""
        available_bytes = self.get_line_capacity(section) - reserved_bytes - len(opening_tag + closing_tag)
        if count_escaped_bytes(text) > available_bytes:
            if not role or available_bytes < MIN_TRUNCATED_BYTES:
                self.record_omission(section, text, f"{reason}, but there is no room")
                return False
            text = _truncate_middle(text, available_bytes)
            reason += "; its middle is cut for room"
        self._store_line(section, opening_tag + _escape_text(text) + closing_tag, position)
        self._decisions.append(LineDecision(section, text, True, reason))
        return True

    def add_ledger(self, parts: list[Part]) -> None:
        """Fill the remaining budget with the ledger of `parts`, without what the block already shows."""
        self._ledger_input = _LedgerInput(parts, self.get_line_capacity("ledger"), "\n".join(self.list_kept_texts()))
        if ledger := build_ledger(*self._ledger_input, count_escaped_bytes):
            self._store_line("ledger", _escape_text(ledger), None)

    def _store_line(self, section: SectionName, escaped_line: str, position: int | None) -> None:
        self.free_bytes = self.get_line_capacity(section) - len(escaped_line.encode())
        lines = self._sections.setdefault(section, {})
        lines[len(lines) if position is None else position] = escaped_line


def _truncate_middle(text: str, max_bytes: int) -> str:
    end_chars = (max_bytes - len(_TRUNCATION_MARKER.encode())) // 2
    while True:
        truncated_text = text[:end_chars] + _TRUNCATION_MARKER + text[len(text) - end_chars :]
        if count_escaped_bytes(truncated_text) <= max_bytes:
            return truncated_text
        end_chars = end_chars * 9 // 10  # escapes and non-ASCII characters take several bytes each
