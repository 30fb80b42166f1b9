"""Secrets in prose and program output, which follow their label at a distance or in another language."""

import re
from collections.abc import Iterator

from foldline.redact.batch import get_text_after, get_text_before
from foldline.redact.findings import Finding
from foldline.redact.heuristics import looks_like_password, looks_random
from foldline.redact.rules.family import RuleFamily, Trigger, mark_as_read
from foldline.redact.rules.literals import QUOTE, create_finding, find_secret_value, judge_literal
from foldline.redact.rules.secret_names import NAME_KEYWORD, NameClass, classify_name_at

_PASSWORD_LABELS = (
    "密码|密碼|口令|パスワード|暗証番号|비밀번호|암호|парол[ьяе]м?|κωδικός|كلمة (?:المرور|السر)"
    "|סיסמה|पासवर्ड|รหัสผ่าน|mật khẩu"
    "|mot de passe|contraseña|hasło|şifre|lösenord|jelszó|salasana|adgangskode|passord|kata sandi"
)
_SECRET_LABELS = (
    "密钥|密鑰|秘钥|金鑰|令牌|秘密鍵|シークレット|トークン|キー|토큰|키|ключ|токен|секрет|schlüssel|clé|chave|jeton"
)
# Group 1 is a password's label. Group 2, the operator, may follow a few more words.
_TRANSLATED_LABEL = re.compile(
    rf"(?i)(?:({_PASSWORD_LABELS})|{_SECRET_LABELS})"
    rf"(?:[^\n\0:：=]{{0,24}}?(\s?[:：=]|是|为|為|は|[는은] )|(?= ))[ \t*：:「]*"
)
_WORD = re.compile(r"[^\s\0]++")
# A word without the quotes, markup or punctuation around it, in the last group that matches.
_WORD_CONTENT = re.compile(
    r"""(?:\*\*)?(\\*["'`])(.+?)\1(?![A-Za-z0-9]).*|(?:\*\*|<\w+>|[“‘«])*(.+?)(?:\*\*|</\w+>|[”’»])*[.,;]?(?:\\+n)?(?:\\*"[\\"}\]]*,?)?"""
)
_ELEMENT_CONTENT = re.compile(r"[^<\n\0]{1,400}+(?=<)")
_SEED_WORD = r"(?:[0-9]{1,2}[.)] ?)?[a-z]{3,8}"
_SEED_PHRASE = re.compile(rf"(?<![\w\\-]){_SEED_WORD}(?:(?:,?\s+|\\+n){_SEED_WORD}\b){{11,23}}")
_AWS_SECRET_KEY = re.compile(r"(?:(?<![A-Za-z0-9+/])|(?<=\\[nt]))[A-Za-z0-9+/]{40}(?![A-Za-z0-9+/=])")

_LABEL_CHARACTERS = 40
_MAX_DISTANCE_CHARACTERS = 100
_MAX_WORD_CHARACTERS = 4096
_MIN_KEY_CHARACTERS = 20
_SEED_CONTEXT_CHARACTERS = 600
_AWS_CONTEXT_CHARACTERS = 200


def _find_after_translated_label(text: str, start: int, end: int) -> Iterator[Finding]:
    context_start = start - len(get_text_before(text, start, _LABEL_CHARACTERS).rpartition("\n")[2])
    for label in _TRANSLATED_LABEL.finditer(text, context_start, end + _LABEL_CHARACTERS):
        name_class: NameClass = "password" if label[1] and label[2] else "possible_password"
        for finding in find_secret_value(text, label.end(), name_class, "setting"):
            value = text[finding.start : finding.end]
            if value.isascii() and " " not in value:
                yield finding


def _find_near_label(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match an evident password or key that stands alone, on the label's line or on the next line with text."""
    is_password = text[start] in "pPkK" and not text.startswith(("key", "Key", "KEY"), start)
    window = get_text_after(text, start, _MAX_DISTANCE_CHARACTERS)
    label_line_end = start + len(window.partition("\n")[0])
    words = _WORD.finditer(text, start, start + _MAX_WORD_CHARACTERS)
    previous_end = next(words).end()
    for word in words:
        if word.start() >= start + len(window):
            return
        content = _WORD_CONTENT.fullmatch(text, *word.span()) or word
        value_start = content.start(content.lastindex or 0)
        value = content[content.lastindex or 0]
        is_on_later_line = word.start() > label_line_end
        if is_on_later_line and get_text_after(text, word.end(), 8).partition("\n")[0].strip():
            return
        is_announced = is_on_later_line or text[previous_end - 1] in ":=>" or previous_end <= end
        if _is_standalone_secret(value, is_password, is_announced):
            yield create_finding(text, value_start, value_start + len(value), "password" if is_password else "secret")
            return
        if is_on_later_line:
            return
        previous_end = word.end()


def _is_standalone_secret(value: str, is_password: bool, is_announced: bool) -> bool:
    """`is_announced` is True if `value` directly follows the label or a colon, or has its own line."""
    if not looks_like_password(value) or re.match(r"[A-Za-z_][\w.-]{2,}[=:(]\W?[A-Za-z0-9]{3}|[(\[].*[)\]]$", value):
        return False
    if re.fullmatch("[0-9a-f-]+", value):  # also the form of a commit or a request id
        return is_announced and len(value) >= _MIN_KEY_CHARACTERS
    return is_password or (len(value) >= _MIN_KEY_CHARACTERS and bool(re.fullmatch(r"[\w+/=.~:-]+", value)))


def _find_after_markup(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the value in a PHP dump, a property list or a browser test, where markup separates it from its name."""
    if not (name_class := classify_name_at(text, start)):
        return
    if text[end - 1] != ">":
        yield from find_secret_value(text, end, name_class, "code" if text[end - 1] == "(" else "setting")
    elif content := _ELEMENT_CONTENT.match(text, end):
        may_be_label = text[end - 2] in "\"'"  # the name is an attribute, as in an Android string resource
        if not may_be_label or looks_like_password(content[0]):
            yield from judge_literal(text, *content.span(), name_class)


def _find_changed_password(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match `New value: x` after a sentence about a password."""
    if "password" in get_text_before(text, start, _MAX_DISTANCE_CHARACTERS).lower():
        for finding in find_secret_value(text, end, "password", "setting"):
            if looks_like_password(text[finding.start : finding.end]):
                yield finding


def _find_seed_phrase(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the twelve or more words of a wallet's recovery phrase."""
    window_end = end + len(get_text_after(text, end, _SEED_CONTEXT_CHARACTERS))
    for phrase in _SEED_PHRASE.finditer(text, end, window_end):
        if not re.search(r"\b(?:the|and|for|are|with|your|not|should|was)\b", phrase[0]):  # none is in BIP 39
            yield Finding(*phrase.span(), "secret", propagates=True)
            return
    yield mark_as_read(end + _MAX_DISTANCE_CHARACTERS)


def _find_near_aws_key_id(text: str, start: int, end: int) -> Iterator[Finding]:
    """Match the secret access key that is printed beside an access key id."""
    window_start = start - len(get_text_before(text, start, _AWS_CONTEXT_CHARACTERS))
    window_end = end + len(get_text_after(text, end, _AWS_CONTEXT_CHARACTERS))
    for key in _AWS_SECRET_KEY.finditer(text, window_start, window_end):
        if looks_random(key[0]) and key[0] not in (key[0].lower(), key[0].upper()):
            yield create_finding(text, *key.span(), "secret")


def _find_pin(text: str, start: int, end: int) -> Iterator[Finding]:
    digits_start = start + len(text[start:end].rstrip("0123456789"))
    is_whole_word = not text[start - 1 : start].isalpha() and not re.match(r"\w|[.-][0-9]", text[end : end + 2])
    return judge_literal(text, digits_start, end, "password") if is_whole_word else iter(())


FAMILY = RuleFamily(
    kinds=[],  # it reports `password` and `secret`, which `assignments` declares
    search_group="names",
    triggers=[
        # In the single-byte encoding, each character above U+00FF is `?`.
        Trigger(
            r"\?\?(?:[\"'*]* ?[:=][ \t*]*[!-~]{4}|[ *`]*[!#-&*+\-0-9@-Z_a-z][!-~]{0,7}(?:[0-9!@#$%]|[a-z][A-Z]))"
            r"|(?i:mot de passe|contrase\xf1a|has\?o|\?ifre|l\xf6senord|jelsz\xf3|salasana|adgangskode|passord"
            r"|kata sandi|t kh\?u|schl\xfcssel|cl\xe9 |chave|jeton)",
            _find_after_translated_label,
        ),
        Trigger(
            r"(?i:pass(?:word|phrase|wort)|kennwort)(?:[.:)*]*(?:\s|\\+n)|s? ?[(:])"
            r"|(?i:secret|token|key|credentials)[.:]?(?: [\w'\"()@.-]+){0,5}?"
            r":?(?:\s|\\+n)+[\"'`]?[\w+/-]{0,12}[0-9][\w+/-]{8}",
            _find_near_label,
            reads_lines=True,
        ),
        Trigger(
            r"(?i:mnemonic|(?:seed|recovery|backup|secret|wallet)[ _-]?(?:phrase|words)|wallet seed)|SEED=",
            _find_seed_phrase,
            reads_lines=True,
        ),
        Trigger(
            rf"{NAME_KEYWORD}(?:\] => |{QUOTE}\]=>\s*string\([0-9]+\) "
            rf"|</key>\s*<string>|{QUOTE}(?: \w+={QUOTE}\w+{QUOTE})?>"
            rf"|[\]\"'\\]+\)\.(?:type|fill|send_keys|sendKeys)\()",
            _find_after_markup,
            reads_lines=True,
        ),
        Trigger("New value: ", _find_changed_password),
        Trigger(r"A[KS]IA[A-Z0-9]{16}", _find_near_aws_key_id),
        Trigger(r"(?:PIN|[Pp]in[ _]?[Cc]ode|_pin)(?:_CODE)?[\"']?(?: ?[:=] ?| is )[\"']?[0-9]{4,8}", _find_pin),
    ],
)
