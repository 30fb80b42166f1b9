"""Secrets whose name is in a parent or sibling field of a JSON, YAML or HCL document."""

import re
from collections.abc import Iterator
from string import ascii_letters, digits

from foldline.redact.batch import get_text_after, get_text_before
from foldline.redact.findings import Finding
from foldline.redact.heuristics import is_literal, looks_like_password
from foldline.redact.rules.encoded_text import decode_base64_text
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.lines import LINE_BREAK, iter_lines
from foldline.redact.rules.literals import QUOTE, create_finding, find_secret_value, judge_literal
from foldline.redact.rules.secret_names import NameClass, classify_name

type _Span = tuple[int, int]

_FIELD = rf"(?:{QUOTE})?\s*(?:[:=]>?|>)\s*(?:{QUOTE})?"  # between a key and its value
_OPERATOR = re.compile(r"[:=]>? *|>")
_PLAIN_PHRASE = re.compile(r"\w++(?: \w++)++(?=[\r\n\0]|\Z)")
_NAME_FIELD = re.compile(
    rf"(?i:(?:\b|_|parameter|option|secret|key)(?:name|key|id|label|variable)){_FIELD}([\w./:@ -]{{1,200}})"
)
_PARENT_KEY = re.compile(rf"([\w.-]{{1,64}})(?:{QUOTE})?\s*(?:[:=]>?\s*)?\Z")
_SENSITIVE_FLAG = re.compile(
    rf"(?i:(?:sensitive|secret|masked|secured?){_FIELD}true|SecureString|type{_FIELD}(?:secret|concealed|password)\b)"
    r"|\.vault\.azure\.net/secrets/"
)
# The text that separates one record from the next: a brace, a list item, an XML tag, a blank line or another value.
_RECORD_BOUNDARY = re.compile(r"[{}]|\n[ \t0-9→]*- |\n\r?\n|<\w+ |/>")
_YAML_KEY_LINE = re.compile(r"([\w.-]{1,64})\"?:\r?\n(?:[0-9 ]*[\t→])?( *)")
_KIND_FIELD = re.compile(rf"\bkind{_FIELD}(\w+)|\n---")
_KIND_AFTER_DATA = re.compile(rf"[\s\d,}}→+\"\\]*(?:immutable{_FIELD}\w+[\s\d,→+\"\\]*)?kind{_FIELD}(\w+)")
_BRACKETED_BLOCK = re.compile(r"""[\[{](?:"(?:[^"\\\0]|\\.)*+"|[^\[\]{}"\0])*+""")
_QUOTED_VALUE = re.compile(r"""(\\*["'])((?:(?!\1)(?:[^\\\n\0]|\\.))*+)\1(\s*[:=])?""")
_YAML_SCALAR = re.compile(r"""[-+]?\s*(?:- |["']?[\w.-]+["']?: +)(["']?)(?![|>][-+]?$)(.+?)\1(?: +#.*)?""")
_JWK_MEMBER = re.compile(r"[\w-]++")

_RECORD_CHARACTERS = 400
_DOCUMENT_CHARACTERS = 3000
_MAX_SCALAR_CHARACTERS = 1000  # a longer scalar extends to the end of its line


def _find_in_value_field(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match a `value` field whose record has a sensitive name, a sensitive parent key or a flag that marks it."""
    operator = _OPERATOR.search(text, start, end)
    if not operator:
        return
    quoted_value = _QUOTED_VALUE.match(text, operator.end(), operator.end() + _RECORD_CHARACTERS)
    if name_class := _classify_record(text, start, quoted_value.end() if quoted_value else end):
        if phrase := _PLAIN_PHRASE.match(text, operator.end(), operator.end() + _RECORD_CHARACTERS):
            yield from judge_literal(text, *phrase.span(), name_class)
        else:
            yield from find_secret_value(text, operator.end(), name_class, "setting")


def _classify_record(text: str, start: int, end: int) -> NameClass | None:
    preceding_text = get_text_before(text, start, _RECORD_CHARACTERS)
    *outer_parts, before = _RECORD_BOUNDARY.split(preceding_text)
    following_text = get_text_after(text, end, _RECORD_CHARACTERS)
    value_line, line_break, remainder = following_text.partition("\n")
    after = _RECORD_BOUNDARY.split(line_break + remainder if line_break and "}" not in value_line else value_line)[0]
    # In a YAML mapping the parent is the nearest key that has no value on its line.
    yaml_parents = list(_YAML_KEY_LINE.finditer(before))
    if yaml_parents:
        names = [yaml_parents[-1][1]]
        before = before[yaml_parents[-1].end(1) :]
        after = _YAML_KEY_LINE.split(after)[0]
    else:
        is_in_braces = preceding_text.removesuffix(before).endswith("{")
        parent = _PARENT_KEY.search(outer_parts[-1][-80:]) if is_in_braces else None
        names = [parent[1]] if parent else []
    if _SENSITIVE_FLAG.search(before) or _SENSITIVE_FLAG.search(after):
        return "password"
    names += _NAME_FIELD.findall(before)[-2:] or _NAME_FIELD.findall(after)[:1]
    return next(filter(None, map(classify_name, names)), None)


def _list_block_values(text: str, start: int, end: int) -> tuple[list[_Span], int]:
    """Return the scalars in the mapping or list that the key at `text[start:end]` opens, and the end of that block."""
    if block := _BRACKETED_BLOCK.match(text, end - 1):
        return [value.span(2) for value in _QUOTED_VALUE.finditer(text, *block.span()) if not value[3]], block.end()
    lines = iter_lines(text, start)
    key_line = next(lines)
    key_column = key_line.indentation + (2 if key_line.content.lstrip().startswith("- ") else 0)
    spans = []
    block_end = key_line.end
    entry_column = None
    for line in lines:
        is_list_item = line.indentation == key_column and line.content.lstrip().startswith("- ")
        if line.content.strip() and line.indentation <= key_column and not is_list_item:
            break
        if entry_column is None:
            entry_column = line.indentation
        # Deeper lines belong to a block scalar or a nested mapping, which the other rules read.
        if line.indentation == entry_column and (
            scalar := _YAML_SCALAR.fullmatch(line.content.rstrip()[:_MAX_SCALAR_CHARACTERS])
        ):
            scalar_end = line.end if len(line.content) > _MAX_SCALAR_CHARACTERS else line.start + scalar.end(2)
            spans.append((line.start + scalar.start(2), scalar_end))
        block_end = line.end
    return spans, block_end


def _find_in_kubernetes_secret(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match every value under `data` or `stringData`. `kubectl` prints `kind` after them, and manifests before."""
    if text[start - 4 : start] == "meta":
        return
    spans, block_end = _list_block_values(text, start, end)
    if following_kind := _KIND_AFTER_DATA.match(text, block_end, block_end + _RECORD_CHARACTERS):
        is_secret = following_kind[1] == "Secret"
    else:
        preceding_kinds = _KIND_FIELD.findall(get_text_before(text, start, _DOCUMENT_CHARACTERS))
        is_secret = preceding_kinds[-1:] == ["Secret"]
    yield mark_as_read(block_end if is_secret or text[end - 1] != "{" else end)
    for value_start, value_end in spans if is_secret else ():
        value = text[value_start:value_end]
        if is_literal(value):
            yield create_finding(text, value_start, value_end, "secret", decode_base64_text(value))


def _find_in_collection(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the entries of a list or mapping with a name such as `api_keys` or `passwords`."""
    if re.search(r"(?i)(?:public|pub|authorized|host|ssh|cache|known)[_-]?\Z", get_text_before(text, start, 12)):
        return
    spans, block_end = _list_block_values(text, start, end)
    yield mark_as_read(block_end)
    for value_start, value_end in spans:
        value = text[value_start:value_end]
        is_identifier_field = re.search(
            r"(?i)(?:id|name|user|version|arn)\W+\Z", get_text_before(text, value_start, 16)
        )
        if looks_like_password(value) and " " not in value and not is_identifier_field:
            yield create_finding(text, value_start, value_end, "secret")


def _find_in_json_web_key(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the private members of a JSON Web Key."""
    context = get_text_before(text, start, _DOCUMENT_CHARACTERS) + get_text_after(text, end, _DOCUMENT_CHARACTERS)
    value_start = start + len(text[start:end].rstrip(ascii_letters + digits + "_-"))
    if "kty" in context and (member := _JWK_MEMBER.match(text, value_start)):
        yield create_finding(text, *member.span(), "private_key")


_BLOCK_START = rf"(?:{QUOTE})? ?(?:[:=] ?[\[{{]|: *{LINE_BREAK})"

FAMILY = RuleFamily(
    kinds=[],  # `assignments` and `private_keys` declare the kinds that it reports
    search_group="names",
    triggers=[
        Trigger(
            rf"(?:[Vv]alue|VALUE|default|result)(?:(?:{QUOTE})? *[:=]>? *{QUOTE}[^\s\"']{{4}}"
            rf"|: +[!-~]{{3,}}(?: \w+)* *(?:{LINE_BREAK}|\x00|$)|>[^\s<]{{4}})",
            _find_in_value_field,
            reads_lines=True,
        ),
        Trigger(
            rf"(?:data|stringData)(?:{QUOTE})?: *(?:\{{|{LINE_BREAK})", _find_in_kubernetes_secret, reads_lines=True
        ),
        Trigger(
            rf"(?i:passwords|secrets|tokens|keys(?:_b64|_base64|_hex)?|cred(?:ential)?s"
            rf"|(?:recovery|backup)[_ ]?codes){_BLOCK_START}",
            _find_in_collection,
            reads_lines=True,
        ),
        Trigger(rf"[\"' ](?:d|p|q|k|dp|dq|qi)(?:{QUOTE})?: ?{QUOTE}[\w-]{{16}}", _find_in_json_web_key),
    ],
)
