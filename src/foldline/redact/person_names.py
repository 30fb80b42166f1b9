"""People's names: the model's word scores, corrected by the rules for how names are written."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from foldline.errors import Unavailable
from foldline.redact.findings import Finding
from foldline.redact.name_cues import (
    CLOSING_WORDS,
    PARTICLE,
    WORD,
    Span,
    is_name_field,
    is_role_field,
    iter_labelled_names,
)
from foldline.redact.prose import Passage
from foldline.redact.truecasing import (
    RELATIONS,
    SENTENCE,
    capitalize_words,
    has_name_cue,
    is_conversational,
    is_foreign_text,
    restore_case,
)
lazy from foldline.ner.name_model import NameModel, ScoredWord

_GAP = re.compile(rf"[-'’]| {{1,2}}(?:[^\W\d_a-z]\.? |{PARTICLE}[ -]){{0,2}}|(?<=\b\w)\. ?")
_NEXT_WORD = re.compile(rf"(?:{_GAP.pattern})([^\W\d_a-z][^\W\d_]+)\b")
_PREVIOUS_WORD = re.compile(r"(?<=[a-zà-ÿ,:] )([A-ZÀ-Þ][a-zß-ÿ]{2,})[ -]\Z")
_GROUP_WORD = re.compile(
    r"(?i)team|all|there|support|everyone|everybody|folks|guys|world|again|customer|user|member|friends?|colleagues?"
    r"|sirs?|sales|admin|guest|client|both"
)
_GREETING_END = re.compile(r"(?m),\r?$")
_TITLE = re.compile("Mrs|Miss|Prof|Herr|Frau|Mme|Señora?")
_ADDRESSED_NAME = re.compile(
    rf"\b(?i:calls? me|named (?:him|her)|(?:my|her|his|our) (?:{RELATIONS}),?|ask for|dear|hi|hey|hello|thanks,?"
    r"|morning|afternoon|(?:mrs?|ms|dr|prof)\.?) ([^\W\d_a-z][^\W\d_]+)\b"
)
# The model includes these in a name, or takes them for one.
_NON_NAME_PREFIX = re.compile(
    rf"(?i)(?:(?:{CLOSING_WORDS}|hi|hey|hello|dear|sir|madam|bot|bonjour|bonsoir|hola|olá|ciao|buongiorno|hallo|hej"
    r"|guten \w+|(?:mon|tue|wed|thu|fri|sat|sun) (?:jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec))\b ?)*"
)
_SENTENCE_START = re.compile(r"(?:\A|[.!?\n]\s*)\Z")
_CAPITALIZED_WORD = re.compile(r"\b[A-ZÀ-ÖØ-ÞĀ-ɏ][^\W\d_]+")
_CAPITALIZED_WORDS = re.compile(r"\b[^\W\d_a-z][a-zß-ɏ]+(?:[ -][^\W\d_a-z][a-zß-ɏ]+){0,3}\b")
_TEMPLATE_PREFIX = "I spoke with "
_TEMPLATE_SUFFIX = " yesterday."
# The rules mask these, and their parts would distract the model.
_NOT_A_NAME = re.compile(r"(?<![^\s,;|])(?=[^\s,;|]*?(?:\w@\w|://|_|\w/\w+[/.]|`))[^\s,;|]+")
_IDENTIFIER = re.compile(r"\w*[\d_]\w*|(?!Ma?c|D[aei]|L[ae]|Van)\w*[a-z][A-Z]\w*")
_CODE_PREFIX = re.compile(r"(?<=[a-z)]\.)(?<!\b[DM]r\.)(?=[a-z]|\w+(?:[(.,)]|\Z))|(?<=[<$\\])")
_CODE_SUFFIX = re.compile(r"\(\S|\.[a-z]{2}|::|=")
_ASSISTANT_NAME = re.compile(r"(?i)(?:claude|gemini|codex|copilot)(?: (?:code|docs|sonnet|opus|haiku|pro|flash|cli))*")
_PREVIOUS_WORD_CONTEXT_CHARACTERS = 24
_MIN_WORD_PROBABILITY = 0.15
_MIN_NAME_PROBABILITY = 0.5
_MIN_CUED_NAME_PROBABILITY = 0.15  # of a rare word in a conversation or next to a cue
_MIN_SINGLE_WORD_PROBABILITY = 0.7
_MIN_CANDIDATE_PROBABILITY = 0.5
_MIN_RECASED_WORD_PROBABILITY = 0.9
_MIN_COMMON_WORD_PROBABILITY = 0.95
_MIN_NAME_CHARACTERS = 3
_MAX_CONTEXT_SENTENCE_CHARACTERS = 30


class _Excerpt(Struct, frozen=True):
    """A part of a passage, and the text of the same length that the model reads for it."""

    source: Passage
    text: str
    is_chat: bool
    is_foreign: bool


def find_names(model: NameModel, passages: Sequence[Passage]) -> list[Finding]:
    """Return the names in `passages`, with the offsets of their source. They may overlap."""
    findings: list[Finding] = []
    excerpts: list[_Excerpt] = []
    candidates: list[Passage] = []  # to be scored again, without their context
    for passage in passages:
        if is_name_field(model, passage):
            findings.append(Finding(passage.start, passage.start + len(passage.text), "person"))
        elif is_role_field(passage) and not _is_identifier(model, passage.text):
            candidates.append(passage)
        else:
            findings += _create_findings(passage, iter_labelled_names(model, passage.text))
            excerpts += _iter_excerpts(model, passage)
    for excerpt, words in zip(excerpts, _score_words(model, [excerpt.text for excerpt in excerpts]), strict=True):
        spans = [*_iter_scored_names(model, excerpt, words), *_iter_addressed_names(model, excerpt)]
        spans = [_extend_name(model, excerpt.text, start, end) for start, end in spans]
        if excerpt.source.is_in_code:
            spans = [span for span in spans if _may_be_name_in_code(model, excerpt.source.text[slice(*span)])]
        else:
            candidates += _iter_unscored_names(model, excerpt, spans)
        findings += _create_findings(excerpt.source, spans)
    return findings + _select_names(model, candidates)


def _may_be_name_in_code(model: NameModel, name: str) -> bool:
    """A single word in a comment is most often a type, a tool or a term, unless it is a well-known name."""
    return " " in name or (name.istitle() and model.is_proper_noun(name))


def _is_identifier(model: NameModel, value: str) -> bool:
    is_lower_case_word = value.islower() and " " not in value
    return bool(_IDENTIFIER.fullmatch(value)) or (is_lower_case_word and not model.is_proper_noun(value))


def _score_words(model: NameModel, texts: Sequence[str]) -> list[list[ScoredWord]]:
    try:
        return model.score_words(texts)
    except Exception as error:  # its message could quote the text
        raise Unavailable(f"`redaction.person_model` failed with {type(error).__name__}; nothing was sent") from None


def _iter_excerpts(model: NameModel, passage: Passage) -> Iterator[_Excerpt]:
    text = restore_case(model, _NOT_A_NAME.sub(lambda match: " " * len(match[0]), passage.text))
    ranges = _list_candidate_ranges(model, text)
    is_chat = bool(ranges) and is_conversational(text)
    for start, end in ranges:
        source = Passage(passage.start + start, passage.text[start:end], is_in_code=passage.is_in_code)
        yield _Excerpt(source, text[start:end], is_chat, is_foreign_text(model, text[start:end]))


def _iter_unscored_names(model: NameModel, excerpt: _Excerpt, spans: Sequence[Span]) -> Iterator[Passage]:
    """Yield the capitalised words outside `spans` that have other evidence. Their context may have misled the model."""
    covered_offsets = {offset for start, end in spans for offset in range(start, end)}
    for match in _CAPITALIZED_WORDS.finditer(excerpt.text):
        start, end = match.span()
        words = WORD.findall(match[0])
        if start in covered_offsets or any(map(model.is_common_word, words)):
            continue
        is_as_written = excerpt.source.text[start:end] == match[0]
        has_cue = has_name_cue(excerpt.text, start, end)
        has_proper_noun = any(map(model.is_proper_noun, words))
        if " " in match[0]:
            is_candidate = (
                has_cue
                or (excerpt.is_foreign and is_as_written)
                or (excerpt.is_chat and (is_as_written or has_proper_noun))
            )
        else:
            is_candidate = (excerpt.is_chat and has_proper_noun) or (has_cue and (excerpt.is_chat or not is_as_written))
        if is_candidate and not _is_technical_name(excerpt.text, start, end):
            yield Passage(excerpt.source.start + start, excerpt.source.text[start:end])


def _select_names(model: NameModel, candidates: Sequence[Passage]) -> list[Finding]:
    """Return the `candidates` that the model takes for names in a sentence that suggests a person."""
    texts = [f"{_TEMPLATE_PREFIX}{capitalize_words(candidate.text)}{_TEMPLATE_SUFFIX}" for candidate in candidates]
    findings: list[Finding] = []
    for candidate, words in zip(candidates, _score_words(model, texts), strict=True):
        is_common = all(map(model.is_common_word, WORD.findall(candidate.text)))
        threshold = _MIN_COMMON_WORD_PROBABILITY if is_common else _MIN_CANDIDATE_PROBABILITY
        if any(probability >= threshold for _, _, probability in words):
            findings += _create_findings(candidate, [(0, len(candidate.text))])
    return findings


def _create_findings(passage: Passage, spans: Iterable[Span]) -> Iterator[Finding]:
    for span_start, end in spans:
        prefix = _NON_NAME_PREFIX.match(passage.text, span_start, end)
        start = prefix.end() if prefix else span_start
        if start < end and not _is_technical_name(passage.text, start, end):
            yield Finding(passage.start + start, passage.start + end, "person")


def _is_technical_name(text: str, start: int, end: int) -> bool:
    """Return whether the span is code or an assistant's name."""
    is_code = _CODE_PREFIX.match(text, start) or _CODE_SUFFIX.match(text, end)
    return bool(is_code or _ASSISTANT_NAME.fullmatch(text, start, end))


def _list_candidate_ranges(model: NameModel, text: str) -> list[Span]:
    """Return the runs of sentences that may have a name. The model's time is spent only on these."""
    ranges: list[Span] = []
    previous = None
    for sentence in SENTENCE.finditer(text):
        if _has_candidate(model, sentence[0]):
            # A short line, such as `Best regards,`, tells the model what follows.
            is_context = previous and len(previous[0]) <= _MAX_CONTEXT_SENTENCE_CHARACTERS
            start = previous.start() if previous and is_context else sentence.start()
            if ranges and previous and ranges[-1][1] == previous.end():
                start, _ = ranges.pop()
            ranges.append((start, sentence.end()))
        previous = sentence
    return ranges


def _has_candidate(model: NameModel, sentence: str) -> bool:
    """Return whether a word is capitalised, other than a common word that starts a longer `sentence`."""
    for word in _CAPITALIZED_WORD.finditer(sentence):
        is_first = not WORD.search(sentence, 0, word.start()) and WORD.search(sentence, word.end())
        if not word[0].isupper() and not (is_first and model.is_common_word(word[0])):
            return True
    return False


def _iter_scored_names(model: NameModel, excerpt: _Excerpt, words: list[ScoredWord]) -> Iterator[Span]:
    text = excerpt.text
    groups: list[list[ScoredWord]] = []
    for word in words:
        start, end, probability = word
        spelling = text[start:end]
        if probability < _MIN_WORD_PROBABILITY or not spelling[0].isalpha() or _IDENTIFIER.fullmatch(spelling):
            continue
        if groups and _GAP.fullmatch(text, groups[-1][-1][1], start):
            groups[-1].append(word)
        else:
            groups.append([word])
    for group in groups:
        while len(group) > 1 and text[group[0][0]].islower() and not re.fullmatch(PARTICLE, text[slice(*group[0][:2])]):
            del group[0]
        while len(group) > 1 and text[group[-1][0]].islower() and text[group[-1][0] - 1] != "-":
            del group[-1]
        start, end = group[0][0], group[-1][1]
        name = text[start:end]
        if excerpt.is_foreign and len(group) == 1 and _SENTENCE_START.search(text, max(0, start - len(".  ")), start):
            continue
        threshold = _select_threshold(model, excerpt, start, end)
        is_written_as_name = len(name) >= _MIN_NAME_CHARACTERS and not name.islower() and not name.isupper()
        if is_written_as_name and max(probability for _, _, probability in group) >= threshold:
            yield start, end


def _select_threshold(model: NameModel, excerpt: _Excerpt, start: int, end: int) -> float:
    """Return the probability from which the span counts as a name. The more other evidence, the lower it is."""
    name = excerpt.source.text[start:end]
    has_cue = has_name_cue(excerpt.text, start, end)
    words = WORD.findall(name)
    if all(map(model.is_common_word, words)):
        return (
            _MIN_NAME_PROBABILITY if (has_cue and excerpt.is_chat) or len(words) > 1 else _MIN_COMMON_WORD_PROBABILITY
        )
    if name == excerpt.text[start:end]:
        if (has_cue or excerpt.is_chat) and not excerpt.is_foreign:
            return _MIN_CUED_NAME_PROBABILITY
        return _MIN_NAME_PROBABILITY if len(words) > 1 else _MIN_SINGLE_WORD_PROBABILITY
    is_known_name = model.is_proper_noun(name)
    if " " in name or (excerpt.is_chat and (has_cue or is_known_name)):
        return _MIN_NAME_PROBABILITY
    return _MIN_RECASED_WORD_PROBABILITY if has_cue or excerpt.is_chat or is_known_name else math.inf


def _iter_addressed_names(model: NameModel, excerpt: _Excerpt) -> Iterator[Span]:
    for match in _ADDRESSED_NAME.finditer(excerpt.text):
        is_capitalized = excerpt.source.text[match.start(1)].isupper()
        is_vocative = is_capitalized and _GREETING_END.match(excerpt.text, match.end())
        if ((is_capitalized or model.is_proper_noun(match[1])) and not model.is_common_word(match[1])) or (
            is_vocative and not _GROUP_WORD.fullmatch(match[1])
        ):
            yield match.span(1)


def _extend_name(model: NameModel, text: str, start: int, end: int) -> Span:
    """Return the span with the adjacent capitalised words that are not common, except one that starts a sentence."""
    previous = _PREVIOUS_WORD.search(text, max(0, start - _PREVIOUS_WORD_CONTEXT_CHARACTERS), start)
    if previous and not model.is_common_word(previous[1]) and not _TITLE.fullmatch(previous[1]):
        start = previous.start(1)
    while (match := _NEXT_WORD.match(text, end)) and not model.is_common_word(match[1]):
        end = match.end()
    return start, end
