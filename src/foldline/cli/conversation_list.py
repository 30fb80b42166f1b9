"""The output of `foldline history`."""

from collections.abc import Sequence

from foldline.cli.output import SHORT_ID_CHARS, format_short_timestamp, format_timestamp, print_json, print_table
from foldline.pipeline.records import Conversation
from foldline.store.queries import ConversationSummary
from foldline.wire.codec import Json

_TABLE_HEADER = (
    "ID",
    "LAST TURN",
    "API",
    "TURNS",
    "FOLDS",
    "BLOCKED",
    "FLAGGED",
    "REMOVED",
    "MASKED",
    "TOKENS",
    "TITLE",
)
_MAX_TITLE_CHARS = 60


def print_conversation_list(summaries: Sequence[ConversationSummary], *, as_json: bool) -> None:
    families = _group_by_family(summaries)
    if as_json:
        print_json([_describe_summary(summary) for family in families for summary in family])
        return
    rows: list[Sequence[str]] = [_TABLE_HEADER]
    for family in families:
        rows += [_format_row(summary, is_indented=index > 0) for index, summary in enumerate(family)]
    print_table(rows)


def describe_conversation(conversation: Conversation) -> Json:
    """Return the JSON fields that `history` and `show` have in common."""
    metadata = conversation.metadata
    return {
        "id": conversation.id,
        "parent": conversation.parent_id,
        "title": metadata.title,
        "session": metadata.session,
        "agent": metadata.agent,
        "project": metadata.project,
    }


def _group_by_family(summaries: Sequence[ConversationSummary]) -> list[list[ConversationSummary]]:
    """Keep the order of the families."""
    families: dict[str, list[ConversationSummary]] = {}
    for summary in summaries:
        families.setdefault(summary.conversation.family_id, []).append(summary)
    for family in families.values():
        family.sort(key=lambda summary: summary.family_sort_key)
    return list(families.values())


def _describe_counts(summary: ConversationSummary) -> dict[str, int]:
    return {
        "turns": summary.turn_count,
        "folds": summary.fold_count,
        "blocked": summary.blocked_count,
        "flagged": summary.flagged_count,
        "removed": summary.removed_count,
        "masked": summary.masked_count,
        "history_tokens": summary.history_tokens,
    }


def _describe_summary(summary: ConversationSummary) -> Json:
    return {
        **describe_conversation(summary.conversation),
        "api": summary.api,
        "created": format_timestamp(summary.created),
        "updated": format_timestamp(summary.updated),
        **_describe_counts(summary),
    }


def _format_row(summary: ConversationSummary, *, is_indented: bool) -> list[str]:
    conversation = summary.conversation
    short_id = conversation.id[:SHORT_ID_CHARS]
    title = conversation.metadata.title[:_MAX_TITLE_CHARS]
    if conversation.parent_id:
        relation = "subagent" if conversation.metadata.session else "fork"
        title = f"({relation}) {title}"
    return [
        f"  {short_id}" if is_indented else short_id,
        format_short_timestamp(summary.updated),
        summary.api,
        *(f"{count:,}" for count in _describe_counts(summary).values()),
        title,
    ]
