"""Ranking earlier statements by their relevance to the latest turns."""

import math
import re

from msgspec import Struct

from foldline import bm25
from foldline.hooks.dialogue import TranscriptPart
from foldline.wire.parts import Part

_MIN_STATEMENT_CHARS = 8
_MAX_STATEMENT_CHARS = 400
_SHORT_PROMPT_CHARS = 300
_PADDED_STATEMENT_CHARS = 200
_MAX_MESSAGE_CHARS = 20_000
_MAX_STATEMENT_COUNT = 3000
_QUERY_END_CHARS = 1000  # terms are taken from this much of each end of a query text
_MAX_QUERY_TERM_COUNT = 150
_MIN_INFLECTED_TERM_CHARS = 4
# A score of 1 is one match of a word that no other statement has. A decision or constraint needs a lower score.
_MIN_CUED_SCORE = 0.75
_MIN_UNCUED_SCORE = 2.25

_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_SENTENCE_BREAK = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n")
_CONSTRAINT_CUE = re.compile(
    r"\b(?:no|not|never|always|only|must|should|don['’]?t|avoid|stop|instead|rather|prefer|actually|wrong|correction"
    r"|remember|keep|use|let['’]s|decided?|decision|agreed|constraint|rule|required?|go with|stick|from now on)\b"
    r"|n['’]t\b|不要|必须|决定|禁止|不能|改用|必ず|ないで",
    re.IGNORECASE,
)
_DECISION_CUE = re.compile(
    r"\b(?:decided|decision|agreed|chose|settled on|going with|go with|(?:we|i)(?:['’]ll| will) use|root cause)\b",
    re.IGNORECASE,
)
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about actually add after again all also always am an and any are as at back be because been before being
        both but by can change check could did didn do does doesn doing don done each else file files first fix for from
        get go going good got had has have he help her here him his how i if in instead into is isn it its just keep
        know last left let like line ll look made make many may maybe me might more most much must my need never new
        next no not now of off ok okay omitted on once one only or other our out over please re really right run s same
        see she should so some still such sure t take than thank thanks that the their them then there these they thing
        think this those time to too try two up us use used using ve very want was way we well were what when where
        which while who why will with without work would yeah yes yet you your""",
    )
)


class RankedStatement(Struct, frozen=True):
    statement: TranscriptPart
    score: float
    is_relevant: bool  # the score reaches the minimum for this kind of statement


def rank_statements(dialogue: list[TranscriptPart], query_texts: list[str]) -> list[RankedStatement]:
    """Return the statements in `dialogue` that share a term with `query_texts`, by score and then newest first."""
    sources_by_text = _collect_statements(dialogue)
    if not sources_by_text:
        return []
    texts = list(sources_by_text)
    unique_term_idf = math.log(1 + (len(texts) - 0.5) / 1.5)
    # Without padding, BM25 would penalize a decision for being longer than a majority of terse prompts.
    documents = [text.ljust(_PADDED_STATEMENT_CHARS) for text in texts]
    ranked_statements = []
    for index, bm25_score in bm25.rank_by_terms(_extract_query_terms(query_texts), documents):
        text = texts[index]
        source = sources_by_text[text]
        has_cue = source.part.kind == "assistant" or _CONSTRAINT_CUE.search(text)
        min_score = _MIN_CUED_SCORE if has_cue else _MIN_UNCUED_SCORE
        score = bm25_score / unique_term_idf
        ranked_statements.append(RankedStatement(source.replace_text(text), score, score >= min_score))
    return ranked_statements


def _collect_statements(dialogue: list[TranscriptPart]) -> dict[str, TranscriptPart]:
    """Map each distinct statement to the latest part that has it, newest first."""
    sources_by_text: dict[str, TranscriptPart] = {}
    for item in reversed(dialogue):
        if len(sources_by_text) >= _MAX_STATEMENT_COUNT:
            break
        if item.part.kind in ("user", "assistant"):
            for text in _split_statements(item.part):
                sources_by_text.setdefault(text, item)
    return sources_by_text


def _split_statements(part: Part) -> list[str]:
    """Return the sentences of `part` that are not questions; of the assistant's, only those that state a decision.

    The sentences of a short prompt form one statement, because they depend on each other.
    """
    text = _CODE_BLOCK.sub("\n", part.text[:_MAX_MESSAGE_CHARS]).strip()
    is_reply = part.kind == "assistant"
    if is_reply and not _DECISION_CUE.search(text):
        return []
    statements = [
        " ".join(sentence.split())
        for sentence in _SENTENCE_BREAK.split(text)
        if not sentence.rstrip().endswith(("?", "？")) and (not is_reply or _DECISION_CUE.search(sentence))
    ]
    joined_statements = " ".join(filter(None, statements))
    if not is_reply and len(joined_statements) <= _SHORT_PROMPT_CHARS:
        statements = [joined_statements]
    return [statement for statement in statements if _MIN_STATEMENT_CHARS <= len(statement) <= _MAX_STATEMENT_CHARS]


def _extract_query_terms(query_texts: list[str]) -> list[str]:
    """Return the distinct content words of `query_texts`, followed by their singular or plural forms."""
    all_terms = []
    for text in query_texts:
        head = text[:_QUERY_END_CHARS]
        tail = text[_QUERY_END_CHARS:][-_QUERY_END_CHARS:]
        all_terms += bm25.extract_terms(f"{head} {tail}")
    content_terms = [term for term in dict.fromkeys(all_terms) if term not in _STOP_WORDS and not term.isdigit()]
    terms = content_terms[:_MAX_QUERY_TERM_COUNT]
    inflected_terms = [
        term.removesuffix("s") if term.endswith("s") else f"{term}s"
        for term in terms
        if len(term) >= _MIN_INFLECTED_TERM_CHARS and term.isalpha()
    ]
    return terms + inflected_terms
