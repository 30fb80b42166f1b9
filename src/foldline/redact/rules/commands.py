"""Passwords among the arguments of commands and function calls, where no name precedes them."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_after, get_text_before, is_word_start
from foldline.redact.findings import Finding
from foldline.redact.heuristics import looks_like_password
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.literals import QUOTE, judge_literal

# One shell word, in the last group that matches.
_WORD = r"""(?:\\*'([^'\n\0]{1,256}?)\\*'|\\*"([^"\n\0]{1,256}?)\\*"|((?:[^\s"'`\\\0]|\\++(?![nrt"'\s])){1,256}+))"""
_OPTIONS = r"(?: +(?:\\\n)?[^\s\0|;&]*){0,16}?"
_PLAIN = r"[^\s\0|;&]{1,128}"
# The pattern of each program's name, and of the text between that name and the password.
_PASSWORD_POSITIONS = {
    r"mysql[a-z]*|mariadb(?:-dump)?|7z[az]?|unrar": rf"{_OPTIONS} -p(?!ort|ath)",
    r"sshpass|(?:docker|podman|az|oc|cf|registry|skopeo) login": rf"{_OPTIONS} -p ?",
    r"mongo(?:sh|dump|restore|export|import)?|(?i:psexec(?:\.exe)?)": rf"{_OPTIONS} -p ?",
    r"sqlcmd|bcp|mosquitto_[ps]ub|(?:un)?zip|ipmitool": rf"{_OPTIONS} -P ?",
    r"ldap(?:search|add|modify|delete|whoami|passwd)": rf"{_OPTIONS} -w ?",
    r"(?:redis|valkey)-cli": rf"{_OPTIONS} (?:-a|AUTH|auth) ",
    r"requirepass|masterauth|snmp-server community|r[ow]community|ConvertTo-SecureString(?: -String)?": " +",
    r"htpasswd": rf" -[a-zA-Z]*b[a-zA-Z]*(?: {_PLAIN}){{1,2}}(?= [^\s|>]+ *(?:[\n\0|>]|\\n|\Z)) ",
    r"rabbitmqctl (?:add_user|change_password)|net user|wpa_passphrase": rf" {_PLAIN} (?!/)",
    r"mc alias set": rf"(?: {_PLAIN}){{3}} ",
    r"gh secret set": rf"{_OPTIONS} (?:--body[ =]|-b ?)",
    r"vault (?:login|operator unseal)": r" (?![-\w]+=|-)",
}
# The same for programs that take a user name and a password in one word.
_ACCOUNT_POSITIONS = {
    r"curl|https?|xh": (rf"{_OPTIONS} (?:-[a-zA-Z]*[uU] *|--(?:proxy-)?user[ =]+|-a +|--auth[ =])", ":"),
    r"smbclient|rpcclient": (rf"{_OPTIONS} -U ?", "%"),
    r"sqlplus|expdp|impdp": (r"(?: -\w+)* ", "/"),
    r"lftp": (rf"{_OPTIONS} -u ?", ","),
}
_PASSWORD_COMMANDS = [re.compile(f"(?:{name})(?:{gap}){_WORD}") for name, gap in _PASSWORD_POSITIONS.items()]
_ACCOUNT_COMMANDS = [
    (re.compile(f"(?:{name})(?:{gap}){_WORD}"), separator) for name, (gap, separator) in _ACCOUNT_POSITIONS.items()
]
_SHELL_WORD = re.compile(_WORD)
_PIPED_WORD = re.compile(rf"(?:echo|printf)(?: -[ne]+| ['\"]%s(?:\\+n)?['\"])? {_WORD} *\|([^\n\0]{{0,200}})")
_PASSWORD_READER = re.compile(
    r"-stdin|sudo -\w*S|passwd|--with-token|kinit|secret (?:create|set|put)|secrets |cryptsetup|-fd 0"
)
_NETRC_PASSWORD = re.compile(
    rf"(?:machine [^\s\\]{{1,128}}|default)(?:\s|\\+[nt]|[0-9]+[\t→])++login [^\s\\]{{1,128}}"
    rf"(?:\s|\\+[nt]|[0-9]+[\t→])++password {_WORD}"
)
_STRING_ARGUMENT = re.compile(r"""(\\*["'`])((?:(?!\1)[^\n\0]){0,256}+)\1(?!\s*[:=])|(\))""")
_ACCOUNT_CALL = re.compile(
    r"(?i)(?:credentials?|basic_?auth|digestauth|auth ?[=:] ?|login|authenticat\w+|auth\.basic)[(\[]\Z"
)
_CALL_CHARACTERS = 400
_CALL_NAME_CHARACTERS = 8


def _get_word_span(match: re.Match[str]) -> tuple[int, int]:
    return match.span(match.lastindex or 0)


def _find_in_command(text: str, start: int, end: int) -> Iterator[Finding]:
    if not is_word_start(text, start):
        return
    for pattern in (*_PASSWORD_COMMANDS, _NETRC_PASSWORD):
        if match := pattern.match(text, start):
            word_start, word_end = _get_word_span(match)
            is_prose = text[start] == "r" and re.match(" [a-z]", text[word_end : word_end + 2])
            if text[word_start] != "-" and not is_prose:
                yield from judge_literal(text, word_start, word_end, "password")
    for pattern, separator in _ACCOUNT_COMMANDS:
        if match := pattern.match(text, start):
            yield from _find_in_account(text, *_get_word_span(match), separator)


def _find_in_account(text: str, start: int, end: int, separator: str) -> Iterator[Finding]:
    """Match the password in `text[start:end]`, which is a user name, `separator` and a password."""
    username, found_separator, password = text[start:end].partition(separator)
    if not found_separator or password.startswith("//"):
        return
    if separator == "/":
        password = password.rpartition("@")[0] or password
    if not password:  # an API key in place of the user name
        yield from judge_literal(text, start, end - 1, "possible_secret")
    password_start = start + len(username) + 1
    yield from judge_literal(text, password_start, password_start + len(password), "password")


def _find_after_short_option(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `-p x` for any program, if the value is evidently a password."""
    if word := _SHELL_WORD.match(text, start + len(" -p ")):
        word_start, word_end = _get_word_span(word)
        value = text[word_start:word_end]
        if looks_like_password(value) and not re.search(r"/|^[0-9a-f.:^~]+$|\s", value):
            yield from judge_literal(text, word_start, word_end, "password")


def _find_in_pipeline(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `echo x | docker login --password-stdin`."""
    match = _PIPED_WORD.match(text, start)
    if match and _PASSWORD_READER.search(match[4]):
        word_span = next(match.span(group) for group in (1, 2, 3) if match[group])
        if "chpasswd" in match[4]:
            yield from _find_in_account(text, *word_span, ":")
        else:
            yield from judge_literal(text, *word_span, "password")


def _find_in_call(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `NetworkCredential("user", "x")`, and evident passwords in calls such as `connect` and `sign`."""
    end = start + len(re.split(r"[(\[]", text[start:end])[0]) + 1  # of the opening bracket
    arguments = []
    depth = 1
    offset = end
    for match in _STRING_ARGUMENT.finditer(text, end, end + len(get_text_after(text, end, _CALL_CHARACTERS))):
        depth += text.count("(", offset, match.start()) - bool(match[3])
        offset = match.end()
        if not depth or "\n\n" in text[end:offset] or ("]" in text[end : match.start()] and text[end - 1] == "["):
            break
        if not match[3]:
            arguments.append(match)
    yield mark_as_read(offset)
    takes_account = _ACCOUNT_CALL.search(get_text_before(text, start, _CALL_NAME_CHARACTERS) + text[start:end])
    for argument in arguments:
        is_second_argument = re.fullmatch(rf"[^,()]*, ?{QUOTE}", text[end : argument.start(2)])
        is_last_argument = text.startswith((")", "]"), argument.end())
        is_password = takes_account and is_second_argument and is_last_argument and " " not in argument[2]
        if is_password or (looks_like_password(argument[2]) and not re.search(r"[\s/]", argument[2][:12])):
            yield from judge_literal(text, *argument.span(2), "password")


_PROGRAM_NAMES = "|".join([*_PASSWORD_POSITIONS, *_ACCOUNT_POSITIONS])

FAMILY = RuleFamily(
    kinds=[],  # it reports `password` and `secret`, which `assignments` declares
    search_group="commands",
    triggers=[
        Trigger(rf"(?:{_PROGRAM_NAMES}) |machine [\w-]+[.\s]|default login ", _find_in_command),
        Trigger(r" -[pPwak] [!-~]{0,12}(?:[0-9][A-Za-z!@#]|[a-z][A-Z0-9])", _find_after_short_option),
        Trigger(r"(?:echo|printf) (?:[!-~]+ ){1,2}\|", _find_in_pipeline),
        Trigger(
            r"(?:(?i:credentials?|auth|authenticat[a-z]+|log[io]n|signin|connect(?:ion)?|password|hashpw|encrypt|decrypt|hmac"
            r"|fernet|secret|secretkeyspec|api_?key|token)|auth\.basic|\.sign|\.verify|\.hash"
            r"|_bind(?:_s)?|auth ?[=:] ?)"
            rf"\((?:[\w.$]+, ?){{0,3}}\s*b?{QUOTE}|auth ?[=:] ?\[",
            _find_in_call,
        ),
    ],
)
