"""Restores the capital letters of names, on which a cased model relies. A text keeps its length."""

import re

from foldline.redact.name_cues import WORD
lazy from foldline.ner.name_model import NameModel

SENTENCE = re.compile(r"(?s)\S.*?(?:(?<=[a-z]{2}[.!?])(?<!Mrs\.)(?<!Prof\.)(?=\s)|(?=\n)|\Z)")
RELATIONS = (
    r"husband|wife|partner|son|daughter|m[ou]m|mother|dad|father|brother|sister|aunt|uncle|cousin|niece|nephew|friend"
    r"|colleague|coworker|boss|manager|neighbou?r|roommate|agent|rep|driver|technician"
)

_PRECEDING_CUE = re.compile(
    r"(?i)\b(?:name(?: is| was|['’]?s|:)|named|called|calls? me|i['’]?m|i am|this is|it['’]?s|under|dear|hi|hey|hello"
    r"|thanks|thank you|thx|ty|cheers|mrs?|ms|miss|dr|tell|told|ask(?:ed)?(?: for)?|contact|beneficiary|cardholder|attn"
    rf"|(?:sp[eo]a?ke?|talk|chat)\w* (?:to|with)|{RELATIONS})\W{{1,3}}\Z"
)
_FOLLOWING_CUE = re.compile(r"(?i) (?:here|speaking|said|says|told|promised|asked|called|from|and (?:i|me))\b")
# Comments, logs and documentation, whose rare words are identifiers, seldom have these words.
_CONVERSATIONAL_WORD = re.compile(
    r"(?i)(?<![\w/-])(?:i(?= [a-z]|['’])|im|ive|my|me|u|ur|pls|plz|please|he|she|his|her|him|hi|hey|hello|yo|dear"
    r"|thanks|thx|ty|sorry|yeah|mrs?)(?![\w/-])"
)
_ENGLISH_WORD = re.compile(r"\b(?:the|and|with|from|you|your|this|have|please)\b")
_INFLECTED_WORD = re.compile(r"(?i)\w{3,}(?:ing|ed|tions?|ments?|able|ally|ness|ful)")
_SPEAKER_AND_FIRST_WORD = re.compile(r"(?:[^\n:]{1,30}: )?(?:[A-Z][a-z']*\b)?")  # a phone capitalises that word
_UPPER_CASE_WORDS = re.compile(r"\b(?:[A-Z]\. |[A-Z]['’]|[A-ZÀ-Þ]++(?:-|,? )){1,40}[A-ZÀ-Þ]{2,}\b")
_CUE_CONTEXT_CHARACTERS = 24
_MAX_NAME_WORDS = 4
_MIN_FOREIGN_RARE_WORDS = 3
_MAX_FOREIGN_COMMON_WORD_SHARE = 0.5


def has_name_cue(text: str, start: int, end: int) -> bool:
    """Return whether the words next to the span are usual next to a name."""
    context_start = max(0, start - _CUE_CONTEXT_CHARACTERS)
    return bool(_PRECEDING_CUE.search(text, context_start, start) or _FOLLOWING_CUE.match(text, end))


def is_conversational(text: str) -> bool:
    return bool(_CONVERSATIONAL_WORD.search(text))


def is_foreign_text(model: NameModel, text: str) -> bool:
    """Return whether `text` is in a language other than English, whose every word the model takes for a name."""
    if _ENGLISH_WORD.search(text):
        return False
    words = [word for word in WORD.findall(text) if word.islower() and len(word) > 1]
    common_count = sum(map(model.is_common_word, words))
    return len(
        words
    ) - common_count >= _MIN_FOREIGN_RARE_WORDS and common_count <= _MAX_FOREIGN_COMMON_WORD_SHARE * len(words)


def capitalize_words(text: str) -> str:
    return WORD.sub(lambda match: _keep_length(match[0], match[0].capitalize()), text)


def restore_case(model: NameModel, text: str) -> str:
    """Return `text` with a capital letter on each word that may be a name, and without phrases in upper case."""
    is_chat = is_conversational(text) or (text.islower() and " " in text)

    def convert_word(match: re.Match[str]) -> str:
        word = match[0]
        if not (word.islower() or word.isupper()) or word == "I":
            return word
        is_contraction = match.start() > 1 and match.string[match.start() - 1] in "'’" and len(word) <= len("ll")
        is_ordinary = is_contraction or word in ("a", "u") or model.is_common_word(word)
        is_inflected = _INFLECTED_WORD.fullmatch(word) and not model.is_proper_noun(word)
        return _keep_length(word, word.lower() if is_ordinary or is_inflected else word.capitalize())

    def convert_likely_name(match: re.Match[str]) -> str:
        word = match[0]
        if len(word) == 1 or not word.islower() or model.is_common_word(word):
            return word
        return convert_word(match) if model.is_proper_noun(word) or has_name_cue(match.string, *match.span()) else word

    def convert_sentence(match: re.Match[str]) -> str:
        sentence = match[0]
        converted = WORD.sub(convert_likely_name, sentence)
        content = _SPEAKER_AND_FIRST_WORD.sub("", sentence, count=1)
        if is_foreign_text(model, sentence):
            return converted
        is_lower_case = re.sub(r"\bI\b", "", content).islower()
        return (
            WORD.sub(convert_word, sentence)
            if is_lower_case and (text.islower() or converted != sentence)
            else converted
        )

    def convert_phrase(match: re.Match[str]) -> str:
        lower_case = _keep_length(match[0], match[0].lower())
        is_foreign = len(match[0].split()) > _MAX_NAME_WORDS and is_foreign_text(model, lower_case)
        return lower_case if is_foreign else WORD.sub(convert_word, match[0])

    return _UPPER_CASE_WORDS.sub(convert_phrase, SENTENCE.sub(convert_sentence, text) if is_chat else text)


def _keep_length(word: str, converted: str) -> str:
    return converted if len(converted) == len(word) else word
