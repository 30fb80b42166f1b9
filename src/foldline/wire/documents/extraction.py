"""Collects the text of one document and of the files in it, and enforces the limits that they share."""

from collections.abc import Iterable

from foldline.errors import FoldlineError

MAX_DOCUMENT_BYTES = 128 << 20
MAX_DECOMPRESSED_BYTES = 512 << 20
MAX_TEXT_CHARACTERS = 32_000_000


class UnreadableDocument(FoldlineError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"a document cannot be scanned, so nothing was sent: {cause}; remove it or send its text")


def check_document_size(byte_count: int) -> None:
    if byte_count > MAX_DOCUMENT_BYTES:
        raise UnreadableDocument(f"it is over {MAX_DOCUMENT_BYTES >> 20} MiB")


def check_text_length(character_count: int) -> None:
    if character_count > MAX_TEXT_CHARACTERS:
        raise UnreadableDocument(f"it has over {MAX_TEXT_CHARACTERS:,} characters of text")


class Extraction:
    def __init__(self) -> None:
        self.sections: list[str] = []
        self.attachments: list[tuple[str, bytes]] = []  # the name and content of each embedded file that is unread
        self.has_body_text = False
        self.page_count = 0
        self.remaining_bytes = MAX_DECOMPRESSED_BYTES
        self._character_count = 0
        self._texts: set[str] = set()

    def add_section(self, title: str, text: str) -> None:
        if text and not text.isspace():
            self._texts.add(text)
            self.sections.append(f"[{title}]\n{text.strip('\n')}\n")
            self._character_count += len(self.sections[-1])
            check_text_length(self._character_count)

    def add_new_texts(self, title: str, texts: Iterable[str]) -> None:
        """Add a section with those of `texts` that the document does not have yet."""
        new_texts = [text for text in dict.fromkeys(texts) if text.strip() and text not in self._texts]
        self._texts.update(new_texts)
        self.add_section(title, "\n".join(new_texts))

    def count_decompressed_bytes(self, byte_count: int) -> None:
        self.remaining_bytes -= byte_count
        if self.remaining_bytes < 0:
            raise UnreadableDocument(f"it decompresses to over {MAX_DECOMPRESSED_BYTES >> 20} MiB")
