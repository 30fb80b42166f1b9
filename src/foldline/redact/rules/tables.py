"""Secrets that their position identifies: table columns, SQL rows, and files of colon-separated fields."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from foldline.redact.batch import get_text_after
from foldline.redact.decoding import STRING_ESCAPES, DecodedText
from foldline.redact.findings import Finding
from foldline.redact.heuristics import looks_like_password
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.generated_passwords import is_random_word
from foldline.redact.rules.lines import LINE_BREAK, MAX_LINE_CHARACTERS, Line, iter_lines
from foldline.redact.rules.literals import create_finding, judge_literal
from foldline.redact.rules.secret_names import NAME_KEYWORD, NameClass, classify_name, extend_name

type _Span = tuple[int, int]

# Each pattern has a cell in group 1.
_BOX_CELL = re.compile(r"(?:^|[│┃║])([^│┃║]*)")
_PADDED_PIPE_CELL = re.compile(r"(?:^\||^| \|(?= |$))((?:(?! \|(?: |$)).)*)")  # may contain a pipe
_PIPE_CELL = re.compile(r"(?:^|\|)([^|]*)")
_TAB_CELL = re.compile(r"(?:^|\t)([^\t]*)")
_COMMA_CELL = re.compile(r'(?:^|,)( ?"(?:[^"]|"")*+"(?=,|$)|[^,]*)')
_SEMICOLON_CELL = re.compile(r'(?:^|;)("(?:[^"]|"")*+"(?=;|$)|[^;]*)')
_ALIGNED_CELL = re.compile(r"(\S+(?: \S+)*)")
# The first delimiter that a header contains determines the kind of table.
_CELL_PATTERNS = {
    "│": _BOX_CELL,
    "┃": _BOX_CELL,
    "║": _BOX_CELL,
    " | ": _PADDED_PIPE_CELL,
    "|": _PIPE_CELL,
    "\t": _TAB_CELL,
    ",": _COMMA_CELL,
    ";": _SEMICOLON_CELL,
}
_ROW_NAME = re.compile(r"([\w-]+)[*`\"]*(?= *([|│┃,;\t]| ))")
COLUMN_LABEL = re.compile(r"(?:[#\w][\w ./#()%?-]{0,40})?")
_HEADER_WITH_EMPTY_COLUMN = re.compile(r"(?:\w[\w ]*+,){2,}+,*|(?:\w[\w ]*+;){2,}+;*")
_PROSE_OR_CODE = re.compile(r"^\s|[,;] |[({]$")  # outside quoted cells
_RULE_LINE = re.compile(r"[-=+|:\s\u2500-\u257f]+")
# A row whose quoted cells may contain line breaks.
_MULTILINE_RECORD = re.compile(r'(?:[^"\r\n\0]++|(?<![^,;\t\n ])"(?:[^"\0]|"")*+"(?![^,;\t\r\n\0]))*+(?![^\r\n\0])')
_TAB_ROW_START = re.compile(r"[^\t]+\t|\w*[0-9]\w*$")  # unlike an indented line or a sentence below the table
_SQL_COLUMNS = re.compile(r"(?i)(?:INTO|COPY) +([\w.`\"\[\]]+)\s*(?:\(([^()\0]{1,2000})\))?\s*(VALUES|FROM stdin;)")
_SQL_ROW = re.compile(r"[\s,]*+(?:[0-9]+[\t→]\s*)?\(((?:'(?:[^'\\\0]|''|\\.)*+'|\([^()\0]*+\)|[^'()\0])*+)\)")
_SQL_VALUE = re.compile(r"""\s*N?('(?:[^'\\]|''|\\.)*+'|"[^"]*+"|(?:[^,(]|\([^()]*\))*+)[^,]*(?:,|$)""")
_PGPASS_PASSWORD = re.compile(r"[^\s\0]+(?=[\r\n\0]|\Z)")
_COLUMN_NAME = rf"(?:{NAME_KEYWORD}|(?i:password hash))"

_MAX_IRREGULAR_ROWS = 1  # consecutive rows whose cell count differs from the header's


def select_cell_pattern(content: str) -> re.Pattern[str]:
    return next((pattern for delimiter, pattern in _CELL_PATTERNS.items() if delimiter in content), _ALIGNED_CELL)


def split_cells(line: Line, pattern: re.Pattern[str]) -> list[_Span]:
    return [(line.start + match.start(1), line.start + match.end(1)) for match in pattern.finditer(line.content)]


def trim_cell(text: str, cell: _Span) -> _Span:
    """Return the span of `cell` without its padding and its enclosing quotes."""
    start, end = cell
    content = text[start:end]
    start += len(content) - len(content.lstrip())
    content = content.strip()
    for quote in ("**", '"', "'", "`"):
        if len(content) >= 2 * len(quote) and content.startswith(quote) and content.endswith(quote):
            return start + len(quote), start + len(content) - len(quote)
    return start, start + len(content)


def _get_cell_text(text: str, cell: _Span) -> str:
    start, end = trim_cell(text, cell)
    return text[start:end]


def _find_in_row(text: str, cells: Sequence[_Span], name_classes: Sequence[NameClass | None]) -> Iterator[Finding]:
    for cell, name_class in zip(cells, name_classes, strict=False):
        if name_class:
            yield from judge_literal(text, *trim_cell(text, cell), name_class)


def _find_in_columns(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the cells below each sensitive name, if the line at `start` is the header of a table."""
    lines = iter_lines(text, start)
    header = next(lines)
    yield mark_as_read(header.end)
    if len(header.content) > MAX_LINE_CHARACTERS:
        return
    pattern = select_cell_pattern(header.content)
    labels = [_get_cell_text(text, cell) for cell in split_cells(header, pattern)]
    is_statement = header.content.endswith((",", ";")) and not _HEADER_WITH_EMPTY_COLUMN.fullmatch(header.content)
    if len(labels) == 1 or not all(map(COLUMN_LABEL.fullmatch, labels)) or is_statement:
        return
    name_classes = [classify_name(label) for label in labels]
    # Such a header may as well be a sentence, an argument list or the declaration of a field.
    if ", " in header.content or (pattern is _ALIGNED_CELL and header.indentation > 1) or header.content[0] == "\t":
        name_classes = ["possible_password" if name_class == "password" else name_class for name_class in name_classes]
    if not any(name_classes):
        return
    for cells in iter_rows(text, header, lines, ends_at_blank_line=True):
        yield from _find_in_row(text, cells, name_classes)
        yield mark_as_read(cells[-1][1])


def iter_rows(text: str, header: Line, lines: Iterator[Line], *, ends_at_blank_line: bool) -> Iterator[list[_Span]]:
    """Yield the cells of each row in `lines`, which follow `header`. A tab-separated row may omit its last cells.

    Even with `ends_at_blank_line`, delimited values continue after blank lines if the next line is a regular row.
    """
    pattern = select_cell_pattern(header.content)
    header_cells = split_cells(header, pattern)
    irregular_count = 0
    follows_blank_line = False
    row = header
    for line in lines:
        if line.start < row.end or _RULE_LINE.fullmatch(line.content):
            continue
        if not line.content and pattern in (_COMMA_CELL, _SEMICOLON_CELL, _TAB_CELL):
            follows_blank_line = True
            continue
        record = _MULTILINE_RECORD.match(text, line.start) if line.content.count('"') % 2 else None
        row = Line(line.start, record[0]) if record else line
        cells = split_cells(row, pattern)
        if pattern is _ALIGNED_CELL and len(cells) != len(header_cells):
            cells = _align_cells(row, header, header_cells)
        is_shortened = pattern is _TAB_CELL and len(cells) < len(header_cells) and _TAB_ROW_START.match(row.content)
        if follows_blank_line and ends_at_blank_line:
            if len(cells) != len(header_cells) or _PROSE_OR_CODE.search(re.sub(r'"[^"]*"', "_", row.content)):
                return
            follows_blank_line = False
        if len(cells) == len(header_cells) or is_shortened:
            irregular_count = 0
            yield cells
        elif (irregular_count := irregular_count + 1) > _MAX_IRREGULAR_ROWS or (ends_at_blank_line and not row.content):
            return


def _align_cells(line: Line, header: Line, header_cells: Sequence[_Span]) -> list[_Span]:
    """Split `line` at the header's columns, or return no cells if a column starts inside a word."""
    columns = [start - header.start for start, _ in header_cells[1:]]
    if len(line.content) <= columns[0] or any(line.content[column - 1 : column].strip() for column in columns):
        return []
    offsets = [min(line.start + column, line.end) for column in (0, *columns, len(line.content))]
    return list(pairwise(offsets))


def _find_in_named_row(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the cells that follow a sensitive name in the same row, as in a table of settings."""
    match = _ROW_NAME.match(text, start)
    if not match:
        return
    name, preceding_text = extend_name(text, start, match.end(1))
    name_class = classify_name(name)
    # Such a delimiter also separates arguments and the alternatives of a pattern, so the name must be an early cell.
    is_unpadded = match[2] in ",;" or re.match(r"\|\S", text[match.end() : match.end() + 2])
    if not name_class or (is_unpadded and not re.search(r'(?:^|\n)(?:[ \w]*[,;|\t→])?"?\Z', preceding_text)):
        return
    row = Line(match.end(), get_text_after(text, match.end(), MAX_LINE_CHARACTERS).partition("\n")[0])
    yield mark_as_read(row.end)
    pattern = select_cell_pattern(row.content) if match[2] != " " else _ALIGNED_CELL
    cells = [trim_cell(text, cell) for cell in split_cells(row, pattern)]
    is_pair = sum(cell_start < cell_end for cell_start, cell_end in cells) == 1
    is_setting = is_pair and (name_class in ("password", "secret") or name.lower() == "secret_id")
    for cell_start, cell_end in cells:
        value = text[cell_start:cell_end]
        if looks_like_password(value) or (is_setting and is_random_word(value)):
            yield from judge_literal(text, cell_start, cell_end, name_class)


def _find_in_sql_rows(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `INSERT INTO t (columns) VALUES (...)` and `COPY t (columns) FROM stdin`."""
    statement = _SQL_COLUMNS.match(text, start)
    if not statement:
        return
    table_name, columns, keyword = statement.groups()
    name_classes = [classify_name(column) for column in (columns or "").split(",")]
    if keyword.upper() != "VALUES":
        for line in iter_lines(text, statement.end() + 1):
            if "\t" not in line.content:
                return
            yield from _find_in_row(text, split_cells(line, _TAB_CELL), name_classes)
            yield mark_as_read(line.end)
    may_hold_accounts = re.search("(?i)user|account|cred|login|admin|secret|token|key|setting|config", table_name)
    if not (any(name_classes) or may_hold_accounts):
        return
    offset = statement.end()
    while row := _SQL_ROW.match(text, offset, offset + 8 * MAX_LINE_CHARACTERS):
        cells = [value.span(1) for value in _SQL_VALUE.finditer(text, *row.span(1))]
        previous_class = None
        for index, cell in enumerate(cells):
            value = _get_cell_text(text, cell)
            name_class = (name_classes[index] if index < len(name_classes) else None) or previous_class
            if not (columns or name_class or re.fullmatch("[0-9a-f-]+", value)) and looks_like_password(value):
                name_class = "password"
            if text[cell[0] : cell[0] + 1] in ("'", '"'):
                yield from _find_in_row(text, [cell], [name_class])
            is_setting_name = re.fullmatch(r"[\w.-]{1,64}", value) and not name_class and not any(name_classes)
            previous_class = classify_name(value) if is_setting_name else None
        offset = row.end()
        yield mark_as_read(offset)


def _find_in_pgpass_line(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `host:port:database:user:password`."""
    is_ipv6_address = re.fullmatch("[0-9a-f:]+", text[start:end])
    if not is_ipv6_address and (password := _PGPASS_PASSWORD.match(text, end, end + MAX_LINE_CHARACTERS)):
        is_postgres_port = re.match(r":(?:\*|[0-9]?[56]43[0-9]|6543|26257|25060):", text[start:end])
        yield from judge_literal(text, *password.span(), "password" if is_postgres_port else "possible_password")


def _find_in_account_line(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match a line that consists of `user:password`, as `chpasswd` and many proxies read it."""
    value_start = text.index(":", start) + 1
    value = text[value_start:end].rstrip().removesuffix("\0")
    if looks_like_password(value) and not re.fullmatch(r"[0-9a-f:-]+|[0-9]+[:-].*|//.*|\w+=.*", value):
        yield create_finding(text, value_start, value_start + len(value), "password")


def _find_in_escaped_account_line(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match such a line in a string literal that has an escaped line break before or after it."""
    is_last_line = text[end - 1] == '"'
    is_first_line = text[start] != "\\"
    if is_first_line and is_last_line:
        return
    line_start = text.index('"', start) + 1 if is_first_line else start + len("\\n")
    line = DecodedText(text[line_start : end - len('"' if is_last_line else "\\n")], [STRING_ESCAPES])
    yield from line.map_findings(_find_in_account_line(line.text, 0, len(line.text)), line_start)


FAMILY = RuleFamily(
    kinds=[],  # it reports `password` and `secret`, which `assignments` declares
    search_group="names",
    triggers=[
        # In the single-byte encoding, a box-drawing character is `?`.
        Trigger(
            rf"{_COLUMN_NAME}(?:\\*\"|\*\*|`)?(?:[,;](?:\\*\")?[A-Za-z]|\t|\\+t"
            rf"| *[|?](?:[ A-Za-z]|{LINE_BREAK})|  +[A-Za-z])"
            rf"|(?:[,;|\t_]|\\t|[A-Za-z]  +|[|?] |[a-z] )(?:\\*\")?"
            rf"(?i:pass(?:word|wd|phrase)|pwd?|secret|token|key)(?:\\*\")? *{LINE_BREAK}|,pass{LINE_BREAK}"
            rf"|[,;](?i:pass(?:word|wd|phrase)|pwd?|secret|token|key)[,;]+{LINE_BREAK}",
            _find_in_columns,
            reads_lines=True,
        ),
        Trigger(
            rf"{NAME_KEYWORD}(?:\*\*|`|\\*\")?(?: *[|?] |\t|\\+t|  +[^\s=:]|[,;|][^\s,|]{{8}})",
            _find_in_named_row,
            reads_lines=True,
        ),
        Trigger(r"(?:INTO|into|COPY) +[\w.`\"\\\[\]]+ ?(?:\(|VALUES|values|\n)", _find_in_sql_rows, reads_lines=True),
        Trigger(r":(?:[0-9]{4,5}|\*):[\w*-]+:[\w*.@-]+:", _find_in_pgpass_line, reads_lines=True),
        Trigger(r"(?:^|[\n\x00])[a-z][\w.@-]+:[!-~]{8,}(?:[\r\n\x00]|$)", _find_in_account_line),
        Trigger(
            r'(?:\\n|[:,\[] ?")[a-z][\w.@-]+:[!#-.0-\[\]-~]'
            r'(?:[!#-\[\]-~]|\\"|\\\\[!#-\[\]-mo-~]){7,}(?:\\[rn]|")',
            _find_in_escaped_account_line,
        ),
    ],
)
