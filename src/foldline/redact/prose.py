"""Selects the parts of a text that people wrote for people: prose, and the string values of data."""

import re
from collections.abc import Iterator

from msgspec import Struct

from foldline.redact.rules.personal_columns import iter_table_rows

_LINE = re.compile(r"[^\n\0]+")
_TOKEN = re.compile(r"[\u3040-\u9fff]+|[^\s,;|\u3000-\u9fff\uff01-\uff1f]+")
_PLAIN_WORD = re.compile(r"""["'“‘(*¿¡]*[^\W\d_]+(?:['’.-][^\W\d_]+)*["'”’).:!?*…]*""")
_NEUTRAL_TOKEN = re.compile(
    r"[A-Z]{0,3}\W*\d[\d\W]*+(?:[A-Z]{1,2}\d?\W*)?|[-–—*>#?&•.:]+|[^@]+@[^@]+|https?://\S+|ZFL_\w+\W*"
    r"|\w+_(?:name|address):"
)
_CODE_LINE = re.compile(
    r"\s*+(?:(?:\S+[:-])?\d+[\t→:-]|[+-](?=\s\s|\t))?\s*+"  # a line number, or the mark of a diff
    r"(?:(?:import|package|using) [\w.{*]|from [\w.]+ import |var \w+ \S+$"
    r"|#(?:include|define|ifn?def)\b|(?:[^;\"']*[{(]|[^;\"'A-Z]*;)\s*$|(?:struct|enum|typedef) \w+\s*$"
    r"|//|/\*|@[\w.]+(?:\(|\s*$)|[\w.]+(?:: [\w.]+(?:\[.{1,80}\])?)? [-+:|]?= "
    r"|(?:def|class|fn|func|function|const|let|var|pub|public|private|export|interface|struct|impl)"
    r" (?:[a-z]+ ){0,2}[\w$]+ ?[(:<{=]"
    r"|(?:(?:if|elif|for|while|with|else|except|case|switch)\b(?=.*[(=\[._{]).*[:{]\s*(?:#.*)?$)"
    r"|(?:(?:if|elif|not|and|or|return|raise|throw|await|assert|yield|new|nil,|false,|\"\",) )*"
    r"[\w.]+(?:::\w+)*\((?!s\)))"
)
_MEMBER = re.compile(r"""["'][\w -]{1,64}["']: ?(?:["'\[{\d]|(?i:true|false|null|none)\b)""")
# Group 1 or 3 is the content of a string literal. The next group matches if that string is an object key.
_STRING = re.compile(r""""((?:[^"\\]|\\.)*+)"(?=(\s*:)?)|(?<!\w)'((?:[^'\\]|\\.)*+)'(?=(\s*:)?)""")
# An element of XML, a keyword argument as `repr` prints it, or a field of a `key=value` line.
_PERSONAL_FIELD = re.compile(
    r"""(?i)(?<!\w)(\w{0,32}(?:name|address|street|customer|recipient))(?:>|=["']?)"""
    r"""([^\W_][^<>"'=(){};]{1,120}?)(?=[<"']|,? \w+=|$)"""
)
_PERSONAL_COLUMN = re.compile(
    r"(?i)(?:name|address|street|zip|code|customer|contact|agent|caller|owner|guest|passenger)\"? ?(?:[,;|\t]|\r?$)"
)
_WHITESPACE_ESCAPE = re.compile(r"""\\[nrt"\\]""")
_ESCAPE_REPLACEMENTS = {"n": " \n", '"': ' "'}  # of equal length, so that offsets stay valid
_LETTER = re.compile(r"[A-Za-z]")
_COMMENT_OR_INDENTATION = re.compile(r"(?:\d+[\t→:])?(?:[ \t#]|\|?\*)")
_MIN_CODE_LINES = 2
_MIN_WORD_SHARE = 0.6
_MAX_NESTING_DEPTH = 3
_MAX_GAP_CHARACTERS = 3  # a blank line joins two lines


class Passage(Struct, frozen=True):
    """`text` starts at `start` in its source. `field_name` is set if it is the value of a named field."""

    start: int
    text: str
    field_name: str = ""
    is_in_code: bool = False  # a comment, a docstring or an indented line of source code


def iter_passages(text: str, offset: int = 0, field_name: str = "", depth: int = 0) -> Iterator[Passage]:
    """Yield each run of prose lines in `text`, and the prose in the cells and string values of its other lines."""
    table_end = 0
    code_line_count = 0
    runs: list[tuple[int, int]] = []
    row_starts: set[int] = set()  # of the lines whose cells were read with their header
    for line in _LINE.finditer(text):
        if line[0].isspace() or line.start() in row_starts:
            continue
        if line.start() >= table_end and (column := _PERSONAL_COLUMN.search(text, *line.span())):
            for row in iter_table_rows(text, column.start()):
                row_starts.add(text.rfind("\n", 0, row[0].start) + 1)
                table_end = row[-1].end
                for cell in row:
                    yield from iter_passages(text[cell.start : cell.end], offset + cell.start, cell.label, depth + 1)
        if _is_prose(line[0]):
            gap = text[runs[-1][1] : line.start()] if runs else ""
            continues_run = runs and len(gap) <= _MAX_GAP_CHARACTERS and not gap.strip()
            runs.append((runs.pop()[0], line.end()) if continues_run else line.span())
        elif depth < _MAX_NESTING_DEPTH:
            code_line_count += bool(_CODE_LINE.match(line[0]) and _LETTER.search(line[0]))
            for start, value, value_field_name in _iter_line_values(line[0]):
                yield from iter_passages(value, offset + line.start() + start, value_field_name, depth + 1)
    for start, end in runs:
        is_in_code = code_line_count >= _MIN_CODE_LINES and bool(_COMMENT_OR_INDENTATION.match(text, start))
        yield Passage(offset + start, text[start:end], field_name, is_in_code)


def _iter_line_values(line: str) -> Iterator[tuple[int, str, str]]:
    """Yield the offset, the text and the field name of each value in a `line` that is not prose."""
    for field in _PERSONAL_FIELD.finditer(line):
        if not field[2].islower():
            yield field.start(2), field[2], field[1]
    if _CODE_LINE.match(line):
        return
    key = ""
    for string in _STRING.finditer(line):
        group = 1 if string[1] is not None else 3
        if string[group + 1]:
            key = string[group]
        else:
            value = _WHITESPACE_ESCAPE.sub(lambda match: _ESCAPE_REPLACEMENTS.get(match[0][1], "  "), string[group])
            yield string.start(group), value, key
    if _MEMBER.search(line):  # prose may surround data on the same line
        data_start = len(re.split(r"[{\[]", line, maxsplit=1)[0])
        data_end = max(line.rfind("}"), line.rfind("]")) + 1
        if data_start < data_end:
            yield 0, line[:data_start], ""
            yield data_end, line[data_end:], ""


def _is_prose(line: str) -> bool:
    if _CODE_LINE.match(line) or _MEMBER.search(line):
        return False
    tokens = [token for token in _TOKEN.findall(line) if not _NEUTRAL_TOKEN.fullmatch(token)]
    return sum(bool(_PLAIN_WORD.fullmatch(token)) for token in tokens) >= _MIN_WORD_SHARE * len(tokens)
