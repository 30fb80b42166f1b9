"""The text of one XML part of a document. Names are compared without their namespace prefix."""

import re
from collections.abc import Iterable
from typing import Self
from xml.parsers import expat

from foldline.wire.documents.extraction import UnreadableDocument, check_text_length

_MAX_DEPTH = 500
_LINE_ELEMENTS = {"p", "h", "tr", "table-row", "comment", "si"}
_CELL_ELEMENTS = {"tc", "table-cell"}
_CHARACTERS_BY_ELEMENT = {"tab": "\t", "br": "\n", "cr": "\n", "line-break": "\n", "noBreakHyphen": "-"}
_SPLIT_ELEMENTS = {"delText", "instrText", "delInstrText"}  # One text may span several of these.
_LAYOUT_ELEMENTS = {"posOffset", "align", "pctWidth", "pctHeight", "Anchor", "image", "tableStyleId", "attrName"}
_TEXT_ATTRIBUTES = {
    *("descr", "title", "alt", "tooltip", "author", "userId", "instr", "href", "string"),
    *("display", "displayName", "displayText", "prompt", "promptTitle", "error", "errorTitle"),
    *("formatCode", "caption", "location", "text", "display-name", "string-value"),
}
# In these elements, any other attribute is also a user's text.
_TEXT_ELEMENTS = {
    *("docVar", "alias", "default", "listEntry", "listItem", "connectString", "query"),
    *("cmAuthor", "author", "sheet", "filter", "tag", "section"),
}
# The attribute that holds the name which a user gave an object, by element. Any other `name` is the application's.
_NAME_ATTRIBUTES = {
    **dict.fromkeys(("cNvPr", "docPr", "cSld", "custShow", "theme", "bookmarkStart", "definedName"), "name"),
    **dict.fromkeys(("cellStyle", "tableStyle", "table", "customWorkbookView", "scenario", "protectedRange"), "name"),
    **dict.fromkeys(("frame", "custom-shape", "page", "bookmark", "bookmark-start", "named-range", "style"), "name"),
    **dict.fromkeys(("name", "aliases", "lvlText", "tblCaption", "tblDescription"), "w:val"),
}
# A name that the application generated, or derived from another: Word's linked style and OpenDocument's escaped form.
_GENERATED_NAME = re.compile(r"\W*|[A-Za-z_%]{1,4}\d{1,4}\W?|[A-Za-z ]+ Placeholder \d+|.* Char|.*_20_.*")
_IDENTIFIER_ATTRIBUTE = re.compile(r"xmlns|(.*:)?(id|uri|uid|fmtid|pid|schemaLocation|(sheet|item|Type)I[dD])$")
_ESCAPED_CHARACTER = re.compile(r"_x(00[0-9A-F]{2})_")


def unescape_text(text: str) -> str:
    """Office writes a control character as in `_x000D_`."""
    return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text) if "_x00" in text else text


class XmlText:
    """Collects the text that a reader sees in `body`, and any other text in `properties`, as `name: value` lines."""

    def __init__(self, *, reads_all_attributes: bool = False) -> None:
        self.body: list[str] = []
        self.properties: list[str] = []
        self._reads_all_attributes = reads_all_attributes
        self._labels: list[str] = [""]  # for each open element; empty if its text belongs in `body`
        self._pending_texts: list[str] = []
        self._split_texts: dict[str, list[str]] = {}  # by element, in the current paragraph
        self._cell_depth = 0
        self._is_built_in_style = False
        self._character_count = 0

    def parse_chunks(self, chunks: Iterable[bytes]) -> Self:
        """Raise `ExpatError` if `chunks` are not well-formed XML."""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = self._end_element
        parser.CharacterDataHandler = self._add_characters
        parser.CommentHandler = self._add_comment
        parser.EntityDeclHandler = _reject_entity
        try:
            for chunk in chunks:
                parser.Parse(chunk)
            parser.Parse(b"", True)
        except LookupError, ValueError:
            raise expat.ExpatError("unsupported encoding") from None
        self._flush_split_texts()
        return self

    def get_body_text(self) -> str:
        return unescape_text("".join(self.body))

    def list_lines(self) -> list[str]:
        return self.get_body_text().splitlines() + self.properties

    def _count_characters(self, text: str) -> str:
        self._character_count += len(text)
        check_text_length(self._character_count)
        return text

    def _add_property(self, label: str, text: str) -> None:
        if text := text.strip():
            self.properties.append(self._count_characters(f"{label}: {unescape_text(text)}"))

    def _add_comment(self, text: str) -> None:
        self._add_property("comment", text)

    def _add_characters(self, text: str) -> None:
        (self._pending_texts if self._labels[-1] else self.body).append(self._count_characters(text))

    def _start_element(self, qualified_name: str, attributes: dict[str, str]) -> None:
        name = qualified_name.rpartition(":")[2]
        if self._pending_texts:
            self._flush_pending_texts()
        if name == "t" or qualified_name.startswith("text:"):  # OpenDocument has text directly in a paragraph.
            self._labels.append("")
        elif qualified_name.startswith(("vt:", "rdf:")):  # A typed value takes the name of its property.
            self._labels.append(self._labels[-1] or name)
        else:
            self._labels.append((name == "property" and attributes.get("name")) or name)
        if len(self._labels) > _MAX_DEPTH:
            raise UnreadableDocument(f"its XML is nested over {_MAX_DEPTH} levels deep")
        if name in _CELL_ELEMENTS:
            self._cell_depth += 1
        elif name in _CHARACTERS_BY_ELEMENT and self._labels[-2] not in ("tabs", "tabLst"):
            character = _CHARACTERS_BY_ELEMENT[name]
            is_cell_break = self._cell_depth and character.isspace()  # It would shift the columns of the row.
            self.body.append(self._count_characters(" " if is_cell_break else character))
        elif qualified_name == "text:s" or name == "txbxContent":
            self.body.append(self._count_characters(" "))
        if attributes:
            self._read_attributes(name, attributes)

    def _read_attributes(self, element_name: str, attributes: dict[str, str]) -> None:
        if attributes.get("TargetMode") == "External":
            self._add_property("link", attributes.get("Target", ""))
        if element_name in ("style", "cellStyle"):
            is_word_style = "w:styleId" in attributes
            self._is_built_in_style = "w:customStyle" not in attributes if is_word_style else "builtinId" in attributes
        reads_all = self._reads_all_attributes or element_name in _TEXT_ELEMENTS
        for qualified_name, value in attributes.items():
            name = qualified_name.rpartition(":")[2]
            if name in _TEXT_ATTRIBUTES and not qualified_name.startswith("xmlns"):
                self._add_property(name, value)
            elif _NAME_ATTRIBUTES.get(element_name) in (name, qualified_name):
                if not (self._is_built_in_style or _GENERATED_NAME.fullmatch(value)):
                    self._add_property("object", value)  # The label `name` would make it a person's.
            elif reads_all and not _IDENTIFIER_ATTRIBUTE.match(qualified_name):
                label = attributes.get("w:name") or attributes.get("name") if name in ("val", "value") else None
                self._add_property(label or name, value)

    def _end_element(self, qualified_name: str) -> None:
        name = qualified_name.rpartition(":")[2]
        if self._pending_texts:
            self._flush_pending_texts()
        self._labels.pop()
        if name in _CELL_ELEMENTS:
            self._cell_depth -= 1
            self._end_text("\t")
        elif name in ("style", "cellStyle"):
            self._is_built_in_style = False
        elif name in _LINE_ELEMENTS:
            self._flush_split_texts()
            self._end_text(" " if self._cell_depth else "\n")

    def _end_text(self, separator: str) -> None:
        """The end of a cell or row replaces the space after a cell's last paragraph."""
        if self.body and self.body[-1] == " ":
            self.body.pop()
        self.body.append(self._count_characters(separator))

    def _flush_pending_texts(self) -> None:
        label = self._labels[-1]
        if label in _SPLIT_ELEMENTS:
            self._split_texts.setdefault(label, []).extend(self._pending_texts)
        elif label not in _LAYOUT_ELEMENTS:
            self._add_property(label, "".join(self._pending_texts))
        self._pending_texts.clear()

    def _flush_split_texts(self) -> None:
        for label, texts in self._split_texts.items():
            self._add_property(label, "".join(texts))
        self._split_texts.clear()


def _reject_entity(*declaration: object) -> None:
    raise expat.ExpatError("entity declaration")
