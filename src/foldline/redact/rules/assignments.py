"""Passwords and secrets that follow a sensitive name: in assignments, arguments, tables and sentences."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_after
from foldline.redact.character_model import looks_generated
from foldline.redact.findings import Finding
from foldline.redact.heuristics import has_interface_word, looks_like_password, split_words
from foldline.redact.rules.family import RuleFamily, Trigger
from foldline.redact.rules.generated_passwords import (
    has_unescaped_inner_quote,
    is_irregular_password,
    is_malformed_as_code,
    is_random_word,
    match_option_value,
)
from foldline.redact.rules.lines import LINE_BREAK
from foldline.redact.rules.literals import (
    NAME_CLOSER,
    QUOTE,
    ValueSyntax,
    create_finding,
    find_secret_value,
    get_line_final_word,
    judge_literal,
)
from foldline.redact.rules.secret_names import (
    AMBIGUOUS_KEYWORD,
    NAME_KEYWORD,
    NAME_SUFFIX,
    PASSWORD_KEYWORD,
    NameClass,
    classify_name,
    classify_name_at,
    extend_name,
)

_TYPE_ANNOTATION = r"(?: ?: ?&?(?:'static )?[A-Za-z]{3,9}(?:\[str\]| \| None|\?)?| string)"
# What a label may have between its name and the colon, as in `Unseal Key 1:` and `Secret Access Key [None]:`.
_LABEL_SUFFIX = r"(?: #?[0-9]{1,2}| Content| ?\([\w ]+\)| \[[\w*]+\]| ?\.{2,})?"
_OPERATOR = (
    rf"{NAME_CLOSER}(?:(?:{_TYPE_ANNOTATION} ?=| ?[=!]==?)(?= |[bru]?{QUOTE})"
    rf"|{_LABEL_SUFFIX}[ \t]*(?::=(?=[ \"'`\w])|=>(?=[ \"'\\])|[?]?=|:-(?=[^ ])|:(?:\*\*(?= ))?|：|<-(?= )))[ \t]*"
)
# A default for an environment variable: `getenv("NAME") or "x"`, `env.NAME || "x"`, `env("NAME", default="x")`.
_FALLBACK = rf"(?:{QUOTE})?[)\]]? *(?:\|\|=?|\?\?|\?:|or|, *default(?:_value)? ?[=:]|\.unwrap_or\(|\| *default\(?) *"
_ARGUMENT_SEPARATOR = rf"(?:{QUOTE} ?,\s*|{QUOTE} value=|(?: \w+={QUOTE}\w+{QUOTE})?>(?:<!\[CDATA\[)?|\(|[ \t]+)"
# In the single-byte encoding, the arrow that follows a line number is `?`.
_NEXT_LINE = rf"{LINE_BREAK}(?: *[0-9]+(?:\t|\\t|\?))?[ \t]*"

_ASSIGNMENT = re.compile(rf"({NAME_KEYWORD})({_OPERATOR})")
_ARGUMENT = re.compile(rf"({NAME_KEYWORD})({_ARGUMENT_SEPARATOR})")
_KEYTOOL_OPTION = re.compile(r"-(?:src|dest)?(?:key|store)pass")
_PASSWORD_OPTION_PREFIX = re.compile(r"(?i)(?:-|store|key)(?=pass)")
# The text before a name that starts its line. Group 1 is the indentation.
_LINE_PREFIX = re.compile(
    r"(?:\A|\n|\\n|→|[0-9](?:\t|\\t|:)|\.[a-z]{2,10}:)(?:export |[+-](?! \S))?([ \t]*(?:- |# ?)?)\Z"
)
# The remainder of a line, without a comment.
_LINE_VALUE = re.compile(r"([^\s\0]++(?: (?![#;]|//)[^\s\0]++)*+)(?:[ \t]*(?:[\r\n\0]|\Z)|[ \t]+(?:[#;]|//))")
_CHANGE_ARROW = re.compile(rf"(?:{QUOTE})? (?:->|=>|→) ")  # between an old and a new value
_XML_TAG = re.compile(r"<[\w:]{3,}[ >]")
_XML_CONTENT = re.compile(r"((?:(?!</\w+>)[^\n\0]){1,200}?)(?:\]\]>)?</\w+>")
# Further settings on the same line, and calls or attribute chains.
_STRUCTURED_VALUE = re.compile(
    r"[&;,](?:[A-Z][A-Z_]{3,}|[A-Z]?[a-z_]{4,})=.|</\w+>|\\+n\w+[=:]|^[&*$]?[A-Za-z_][a-z_]{3}\w*[.(\[].*[a-z_]{3}|^\w{1,3}\.[a-z]{4}"
)
_ENCODED_KEY = re.compile(r"""\\*["']?([\w+-][\w+/-]{23,400}+={0,2})(?![.:@])""")
_PUBLIC_VARIABLE = re.compile(
    r"(?:^|_)(?:S?IDS?|U?UID|SHA[0-9]*|HASH|DIGEST|CHECKSUM|INTEGRITY|PUB|PUBLIC|PUBLISHABLE|PRICE|PATH|DIR|NAME|CERT|ADDRESS|VERSION|SITE|NONCE)(?:_|$)"
)
_COMMAND_WORD = re.compile(r" (?:\w+=|-|[\w.]*/)|\w{3}\(")
_VARIABLE = re.compile(r"[\w.]*[_A-Z][\w.]*|(?:self|args|form|request|config)\.[\w.]+|[a-z_.]+\(\w*\)")
_TYPE_NAME = re.compile(
    r"\w*(?:Str|String|Type|Field|Bytes|Input|Hash|Like|Data|Value|Key|Token|Credentials?)|[a-z]{2,}(?:[A-Z][a-z]{2,})+"
)

_MAX_LINE_VALUE_CHARACTERS = 400
_MIN_PASSPHRASE_WORDS = 3
_MIN_DETACHED_CHARACTERS = 8
_MIN_SENTENCE_VALUE_CHARACTERS = 6
_OPERATOR_LOOKAHEAD_CHARACTERS = 4


def _find_in_assignment(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `name = value`, `name: value`, and their variants in source code and config files."""
    match = _ASSIGNMENT.match(text, start)
    if not match:
        return
    name, preceding_text = extend_name(text, start, match.end(1))
    operator = match[2]
    name_class = _classify_assigned_name(name, preceding_text, operator)
    if not name_class:
        return
    findings = list(_find_line_value(text, match.end(), name, preceding_text, name_class))
    if name.startswith("--") and operator == "=" and (word := match_option_value(text, match.end())):
        findings = list(judge_literal(text, *word.span(), name_class))
    if not findings:
        syntax = _detect_value_syntax(text, match.end(), name, preceding_text, operator)
        findings = list(find_secret_value(text, match.end(), name_class, syntax))
    for finding in findings:
        last_path_segment = text[finding.start : finding.end].rpartition("/")[2]
        if split_words(last_path_segment) != split_words(name):  # a constant's value may repeat its name
            yield finding
        if arrow := _CHANGE_ARROW.match(text, finding.end):
            yield from find_secret_value(text, arrow.end(), name_class, "code")


def _classify_assigned_name(name: str, preceding_text: str, operator: str) -> NameClass | None:
    if name == "PASS" and operator == "=":
        return "password"
    if name == "PASS" and preceding_text.endswith("--- "):  # a result of `go test`
        return None
    if name == "secret" and re.search(r":[0-9]{12}:\Z", preceding_text):  # a resource type in an AWS ARN
        return None
    if name == "Key" and operator.startswith(" Content"):  # a Wi-Fi password, as `netsh` prints it
        return "password"
    if name == "PWD" and preceding_text.endswith(";"):  # an ODBC connection string
        return "password"
    name_class = classify_name(name.rpartition(".")[2]) or classify_name(name)
    if name_class == "possible_secret" and (previous_word := re.search(r"[A-Za-z]+ \Z", preceding_text)):
        return classify_name(previous_word[0] + name)  # as in `Private Key` and `public key`
    return name_class


def _find_line_value(text: str, start: int, name: str, preceding_text: str, name_class: NameClass) -> Iterator[Finding]:
    """Match an unquoted value that extends to the end of its line: a generated password, or a passphrase."""
    match = _LINE_VALUE.match(text, start, start + _MAX_LINE_VALUE_CHARACTERS)
    if not match or match.end() == start + _MAX_LINE_VALUE_CHARACTERS:
        return
    value = match[1]
    line_prefix = _LINE_PREFIX.search(preceding_text)
    if line_prefix and has_unescaped_inner_quote(value):
        yield from judge_literal(text, start + 1, start + len(value) - 1, name_class)
        return
    if re.match(r"""\x01|[bru@]?(["'`]).*\1[,;)]*(?: |$)""", value):
        return
    # After a label such as `# old password:`, only the value itself shows that it is not code.
    if name_class == "password" and text.endswith(": ", 0, start) and _is_unquoted_random_word(value):
        yield from judge_literal(text, start, start + len(value), name_class)
        return
    if not line_prefix or "\\" in line_prefix[0]:
        return
    words = value.split()
    if len(words) == 1:
        if line_prefix[1] and not name.isupper():
            value = value.removesuffix(",").removesuffix(";")
        is_value = looks_generated(value) or is_malformed_as_code(value) or is_irregular_password(value, name_class)
        is_value = is_value and not _STRUCTURED_VALUE.search(value)
    elif re.fullmatch(r"[^\W_]+(?:[ '-][^\W_]+)+!?", value):
        is_value = len(words) >= _MIN_PASSPHRASE_WORDS or (
            name.isupper() and text[start - 1] == "=" and value.islower()
        )
        is_value = is_value and not looks_like_password(words[0])
    else:
        is_value = text[start - 1] == "=" and not _COMMAND_WORD.search(value) and all(map(_has_mixed_characters, words))
    if is_value:
        yield from judge_literal(text, start, start + len(value), name_class)


def _is_unquoted_random_word(value: str) -> bool:
    """Reject a value that includes the end of an enclosing string, a list's separator or an escaped line break."""
    return is_random_word(value) and not re.search(r"""^\\*["'`]|["'`]\W*$|[,;]$|\\n|"[,:]\\*["]""", value)


def _has_mixed_characters(word: str) -> bool:
    return not re.fullmatch(r"[a-z_./-]+[0-9]?|\W+|[$\"'].*", word)


def _detect_value_syntax(text: str, value_start: int, name: str, preceding_text: str, operator: str) -> ValueSyntax:
    line_prefix = _LINE_PREFIX.search(preceding_text)
    is_property = "." in name and not name.startswith(("self.", "this.")) and line_prefix and not line_prefix[1]
    if operator == "=" and is_property:
        return "setting"
    is_query_or_dsn = preceding_text.endswith(("?", "&", ";")) and not preceding_text.endswith("&&") and "." not in name
    if operator in ("=", ":-") and (name.isupper() or name.startswith("-") or is_query_or_dsn):
        return "env_line" if line_prefix and name.isupper() and "\\" not in line_prefix[0] else "setting"

    # The remaining settings are whole lines of YAML or INI, which must be distinguished from similar lines of code.
    if not line_prefix or operator.strip() not in (":", "="):
        return "code"
    word = get_line_final_word(text, value_start)
    if not word:
        return "code"
    if "=" in operator:
        indentation = line_prefix[1]
        is_variable = _VARIABLE.fullmatch(word) and (has_interface_word(word) or not re.search("[0-9]", word))
        is_statement = indentation or name.startswith(("self.", "this.")) or is_variable
        return "code" if is_statement else "setting"
    is_type = (_TYPE_NAME.fullmatch(word) and has_interface_word(word)) or (
        word.isalpha() and word.endswith(name.title().replace("_", ""))
    )
    return "code" if is_type and not name.isupper() else "setting"


def _find_in_argument(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `--password x`, `<password>x<`, `ENV PASSWORD x`, `setPassword("x")` and `setenv("PASSWORD", "x")`."""
    if option_prefix := _PASSWORD_OPTION_PREFIX.match(text, start):
        start = option_prefix.end()
    match = _ARGUMENT.match(text, start)
    if not match:
        return
    name, preceding_text = extend_name(text, start, match.end(1))
    separator = match[2]
    name_class = classify_name(name)
    if not name_class:
        return
    if ">" in separator:
        if (
            preceding_text.endswith(("<", ":"))
            and (content := _XML_CONTENT.match(text, match.end()))
            and not _XML_TAG.search(content[1])
        ):
            yield from judge_literal(text, *content.span(1), name_class)
        return
    is_certain = _is_argument_name(name, preceding_text, separator)
    if is_certain and name.startswith("-") and separator == " " and (word := match_option_value(text, match.end())):
        yield from judge_literal(text, *word.span(), name_class)
        return
    is_keytool_option = is_certain and _KEYTOOL_OPTION.fullmatch(name)  # an unquoted word is never a variable there
    for finding in find_secret_value(text, match.end(), name_class, "setting" if is_keytool_option else "code"):
        value = text[finding.start : finding.end]
        is_metavariable_or_option = re.fullmatch(r"[A-Z_]+|--?[a-z-]+(?:=.*)?", value)
        if (is_certain and not is_metavariable_or_option) or _is_evident_value(text, finding):
            yield finding


def _is_argument_name(name: str, preceding_text: str, separator: str) -> bool:
    """Return whether the syntax makes the text after `separator` the value of `name`."""
    if separator == "(":
        return name.rpartition(".")[2].startswith(("set", "Set", "with", "With"))
    if name.startswith("-") and not preceding_text[-1:].strip("\"' "):
        return name.startswith("--") or name.lower().endswith(("password", "storepass", "keypass"))
    if "," in separator:
        call = preceding_text.rstrip("\\\"' ")
        is_setter = re.search(r"(?i)(?:\b(?:set|put|define|fill|type)\w*|env\w*)\(\Z", call.rstrip("\"'#"))
        return bool(is_setter) or (name.isupper() and call.endswith("("))
    return "=" in separator or bool(
        re.search(r"(?:ENV|#define|configure set|config set|setx?(?: -\w+)?|setenv) \Z", preceding_text)
    )


def _is_evident_value(text: str, finding: Finding) -> bool:
    """Return whether `finding` looks like a password and is not itself a key or a function."""
    following_text = get_text_after(text, finding.end, _OPERATOR_LOOKAHEAD_CHARACTERS)
    value = text[finding.start : finding.end]
    is_key_or_call = re.match(r"""[\\"']* ?[:=(]""", following_text) or re.search(r"\s|:$|^,", value)
    return looks_like_password(value) and not is_key_or_call


def _find_in_fallback(text: str, start: int, end: int) -> Iterator[Finding]:
    is_prose = re.search(r"(?:`|[a-z]\\*\"?) or", text[start:end])
    if not is_prose and (name_class := classify_name_at(text, start)):
        yield from find_secret_value(text, start + len(text[start : end - 1].rstrip("\\")), name_class, "code")


def _find_in_environment_variable(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match a long random value under an upper-case name without a keyword, unless that names public data."""
    operator_offset = text.index("=", start, end)
    name, _ = extend_name(text, operator_offset, operator_offset)
    value = _ENCODED_KEY.match(text, operator_offset + 1)
    if not value or _PUBLIC_VARIABLE.search(name) or classify_name(name):
        return
    has_mixed_case = value[1] not in (value[1].lower(), value[1].upper())
    if has_mixed_case and looks_like_password(value[1]):
        yield create_finding(text, *value.span(1), "secret")


def _find_in_sentence(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `my password is x`. Only a value with a digit or inner punctuation is distinguishable from prose."""
    name_class: NameClass = "password" if text[start] in "pP" else "possible_secret"
    for finding in find_secret_value(text, end - 1, name_class, "code"):
        value = text[finding.start : finding.end]
        has_non_letter = re.search(r"[0-9]|[^\W_][!@#$%^&*]\w", value)
        is_quantity = re.match(r"[0-9]+[-+]\D", value)  # as in `12-character`
        if len(value) >= _MIN_SENTENCE_VALUE_CHARACTERS and has_non_letter and not is_quantity:
            yield finding


def _find_detached_value(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match a value on the next line, in the next table cell or after a space. It must mix letters and digits."""
    name_class = classify_name_at(text, start)
    if not name_class:
        return
    for finding in find_secret_value(
        text, end - 1, "password" if name_class == "password" else "possible_secret", "code"
    ):
        value = text[finding.start : finding.end]
        if len(value) < _MIN_DETACHED_CHARACTERS or not (re.search("[0-9]", value) and re.search("[A-Za-z]", value)):
            continue
        is_phrase_flag_or_name = re.search(r"\s|:$|^-|\w\.\w", value)
        following_text = get_text_after(text, finding.end, _OPERATOR_LOOKAHEAD_CHARACTERS)
        is_key_or_call = re.match(r"""[\\"']* ?[:=(]""", following_text)
        is_column_label = text[end - 2] == "\t" and following_text.startswith("\t")
        if is_phrase_flag_or_name or is_key_or_call or is_column_label:
            continue
        if finding.propagates or value[-1].isdigit():
            yield finding


def _find_on_next_line(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the first line of a YAML block scalar, and the value after its name in a Redis reply."""
    name_class = classify_name_at(text, start)
    line = _LINE_VALUE.match(text, end, end + _MAX_LINE_VALUE_CHARACTERS)
    if not (name_class and line) or re.match(r"-----|[\w.-]+[:=] |[{\[<]", line[1]):
        return
    if line[1].startswith('"'):
        yield from find_secret_value(text, end, name_class, "code")
    else:
        yield from judge_literal(text, *line.span(1), name_class)


def _find_in_sql_statement(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `PASSWORD 'x'` and `IDENTIFIED BY x`."""
    value_start = start + len(text[start : end - 1].rstrip("\\"))
    is_quoted = text[end - 1] in "'\""
    is_upper_case = text[start : end - 1].isupper()
    for finding in find_secret_value(text, value_start, "password", "code"):
        if (
            is_upper_case
            or text[end - 1] == "'"
            or (is_quoted and text[start] in "wW")
            or _is_evident_value(text, finding)
        ):
            yield finding


# Under an ambiguous name only a long value is masked, so RE2 alone rejects most of these names in code.
_LONG_VALUE = r"[ \t]*(?:\*\* )?(?:[\"'\\\x01]+(?:[A-Za-z0-9]+ )*)?(?:[!-~]{0,11}[0-9]|[!-~]{12})"
_TYPE_ANNOTATION_TAIL = (
    r" ?(?:&(?:'static )?)?(?:[Ss]tr(?:ing)?|bytes|Final|SecretStr|Optional\[str\])(?: \| None|\?)? ?="
)
_ASSIGNED = rf"{NAME_SUFFIX}{NAME_CLOSER}(?: string)?{_LABEL_SUFFIX}[ \t]*(?:[!?]?[:=]|<-)"

FAMILY = RuleFamily(
    kinds=["password", "secret"],
    is_sensitive_field=lambda name: classify_name(name) is not None,
    search_group="names",
    triggers=[
        Trigger(
            rf"{PASSWORD_KEYWORD}(?:{_ASSIGNED}|\?[!-~])"
            rf"|{AMBIGUOUS_KEYWORD}(?:{_ASSIGNED}(?:[=>-]|{_TYPE_ANNOTATION_TAIL})?|\?){_LONG_VALUE}",
            _find_in_assignment,
            reads_lines=True,
        ),
        Trigger(
            rf"{NAME_KEYWORD}{NAME_CLOSER} ?(?:[:=](?: [|>]-?)?{_NEXT_LINE}| *\| +)[^\s]"
            r"|(?i:password|passphrase|secret)(?: +|\t)(?:[057] )?[^\s]",
            _find_detached_value,
        ),
        Trigger(
            rf"{NAME_KEYWORD}(?:[ \t]+[A-Za-z!-/@_]*(?:[0-9]|[a-z][A-Z]{{2}})| +{QUOTE}"
            rf"|{QUOTE}(?: ?,\s*| value=){QUOTE}|(?: \w+={QUOTE}\w+{QUOTE})?>(?:[^\s<]|<!)|\({QUOTE})"
            r"|(?i:(?:-|store|key)pass(?:word|phrase)?) [^\s]",
            _find_in_argument,
        ),
        Trigger(
            rf"{NAME_KEYWORD}(?:: [|>][-+]?{_NEXT_LINE}|{QUOTE}{_NEXT_LINE}[0-9]+\) )",
            _find_on_next_line,
            reads_lines=True,
        ),
        Trigger(rf"{NAME_KEYWORD}{_FALLBACK}{QUOTE}", _find_in_fallback),
        Trigger(r"[A-Z]{2}=\\*[\"']?[\w+/-]{24}", _find_in_environment_variable),
        Trigger(
            r"(?i:(?:pass(?:word|phrase|code)|secret|token|api key)(?: for(?: [\w.@-]+){1,4})?"
            r" (?:is|was|to)(?: now)?:? "
            r"|(?:api|access|secret|license|my|this|the) key(?: is|:(?:\*\*)?) |secret access key )[^\s]",
            _find_in_sentence,
        ),
        Trigger(
            r"(?:PASSWORD|(?i:(?:with|encrypted|login) password)) \\*['\"]|(?i:identified (?:with \w+ )?by) \\*[^\s\\]",
            _find_in_sql_statement,
        ),
    ],
)
