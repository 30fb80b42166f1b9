"""The output of `foldline show`: a conversation's record, or the view of one turn."""

from collections.abc import Sequence

from foldline.cli.conversation_list import describe_conversation
from foldline.cli.output import format_short_timestamp, format_timestamp, print_json, print_text
from foldline.errors import NotFound
from foldline.pipeline.records import Conversation
from foldline.plurals import format_count
from foldline.shields.findings import ShieldFinding
from foldline.store import Tenant, queries
from foldline.store.timeline import TimelineItem, TimelineStep, load_timeline
from foldline.view.history import format_reference
from foldline.view.items import Item
from foldline.view.render import View
from foldline.view.state import Fold
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, decode_json, join_object
from foldline.wire.parts import Part

_REPLY_MARKS_BY_STATUS = {
    "blocked": ["refusal"],
    "withheld": ["refusal"],
    "interrupted": ["interrupted"],
    "failed": ["failed"],
}
# Text is indented further than labels, so that recorded text cannot imitate a label.
_LABEL_INDENT_COLUMNS = 2
_TEXT_INDENT_COLUMNS = 6


def print_record(tenant: Tenant, conversation: Conversation, turn_number: int | None, *, as_json: bool) -> None:
    """Print what each turn added and its reply, or only the turn `turn_number`."""
    api, steps = load_timeline(tenant, conversation.id)
    steps_by_number = dict(enumerate(steps, 1))
    if turn_number is not None:
        _check_turn_number(turn_number, len(steps))
        steps_by_number = {turn_number: steps_by_number[turn_number]}
    if as_json:
        turns = [_describe_step(number, step) for number, step in steps_by_number.items()]
        print_json(describe_conversation(conversation) | {"api": api.name, "turns": turns})
        return
    print_text(f"{conversation.id}  {api.name}  {conversation.metadata.title}")
    for number, step in steps_by_number.items():
        _print_step(api, number, step)


def print_view(tenant: Tenant, conversation: Conversation, turn_number: int | None, *, as_json: bool) -> None:
    """Print the request that the provider got on the turn `turn_number`. The default is the last turn sent."""
    turns = queries.list_merged_turns(tenant, conversation.id)
    turn_number = _select_sent_turn_number(turns, turn_number)
    turn = turns[turn_number - 1]
    view, _ = queries.load_turn(tenant, turn.id)
    if as_json:
        print_json(decode_json(join_object(view.encode_fields())))
        return
    print_text(f"The view of turn {turn_number} of {conversation.id}: {turn.view_tokens:,} tokens")
    _print_view_items(view)


def _check_turn_number(turn_number: int, turn_count: int) -> None:
    if turn_number > turn_count:
        raise NotFound(f"there is no turn {turn_number}: the conversation has {format_count(turn_count, 'turn')}")


def _select_sent_turn_number(turns: Sequence[queries.RecordedTurn], turn_number: int | None) -> int:
    if turn_number is None:
        sent_numbers = [number for number, turn in enumerate(turns, 1) if turn.is_sent]
        if not sent_numbers:
            raise NotFound("no turn of this conversation was sent, so no model got a view")
        return sent_numbers[-1]
    _check_turn_number(turn_number, len(turns))
    turn = turns[turn_number - 1]
    if not turn.is_sent:
        raise NotFound(f"turn {turn_number} was {turn.status}, so no model got a view")
    return turn_number


def _describe_step(turn_number: int, step: TimelineStep) -> Json:
    turn = step.turn
    return {
        "turn": turn_number,
        "created": format_timestamp(turn.created),
        "model": turn.model,
        "status": turn.status,
        "event": turn.event,
        "key": turn.key_name or None,
        "findings": [_describe_finding(finding) for finding in turn.shield_findings],
        "history_tokens": turn.history_tokens,
        "view_tokens": turn.view_tokens,
        "masked": turn.masked,
        "items": [_describe_item(item) for item in step.new_items],
        "folds": [_describe_fold(fold) for fold in step.folds],
        "reply": [_describe_item(item) for item in step.reply_items],
    }


def _describe_finding(finding: ShieldFinding) -> Json:
    return {"shield": finding.shield, "action": finding.action, "ref": format_reference(finding.node) or None}


def _describe_item(timeline_item: TimelineItem) -> Json:
    return {"ref": timeline_item.ref or None, "marks": timeline_item.marks, "item": timeline_item.item.decode()}


def _describe_fold(fold: Fold) -> Json:
    return {
        "first": format_reference(fold.first_node),
        "last": format_reference(fold.last_node),
        "method": fold.method,
        "text": fold.text,
    }


def _print_step(api: ApiAdapter, turn_number: int, step: TimelineStep) -> None:
    turn = step.turn
    status = "unfinished" if turn.status == "sent" else turn.status
    sizes = f"history {turn.history_tokens:,}, view {turn.view_tokens:,} tokens" if turn.is_sent else "nothing sent"
    model = " ".join(turn.model.split())  # the client chose this text, so it must not start a new line
    print_text(f"\nTurn {turn_number}  {format_short_timestamp(turn.created)}  {model}  {status}  {sizes}")
    for finding in turn.shield_findings:
        subject = f"[{format_reference(finding.node)}]" if finding.node else "the reply"
        print_text(f"{subject} {finding.action} by {finding.shield}", _LABEL_INDENT_COLUMNS)
    for new_item in step.new_items:
        _print_item(api, new_item.item, new_item.ref, new_item.marks)
    for fold in step.folds:
        fold_range = f"[{format_reference(fold.first_node)}] to [{format_reference(fold.last_node)}]"
        print_text(f"fold of {fold_range} ({fold.method})", _LABEL_INDENT_COLUMNS)
        print_text(fold.text, _TEXT_INDENT_COLUMNS)
    status_marks = _REPLY_MARKS_BY_STATUS.get(turn.status, [])
    for reply_item in step.reply_items:
        _print_item(api, reply_item.item, reply_item.ref, status_marks + reply_item.marks)


def _print_view_items(view: View) -> None:
    """Print the request's top-level fields, which come first among the view's items, and then its messages."""
    field_names = view.history.field_names
    for name, item in zip(field_names, view.items, strict=False):
        if item.role == "system":
            _print_item(view.api, item)
        else:
            value = view.history.extract_field(name, item).decode()
            print_text(f"field {name!r}: {value}".replace("\n", " "), _LABEL_INDENT_COLUMNS)
    for item in view.items[len(field_names) :]:
        _print_item(view.api, item)


def _print_item(api: ApiAdapter, item: Item, reference: str = "", marks: Sequence[str] = ()) -> None:
    label = "assistant" if item.role == "model" else item.role
    reference_prefix = f"[{reference}] " if reference else ""
    marks_suffix = f" ({'; '.join(marks)})" if marks else ""
    print_text(f"{reference_prefix}{label}{marks_suffix}", _LABEL_INDENT_COLUMNS)
    data = item.decode()
    parts = api.parse_parts(data)
    for part in parts:
        print_text(_format_part(part), _TEXT_INDENT_COLUMNS)
    if item.has_media:
        print_text("<media>", _TEXT_INDENT_COLUMNS)
    elif not parts:
        print_text(f"<{api.get_type_name(data) or 'no text'}>", _TEXT_INDENT_COLUMNS)


def _format_part(part: Part) -> str:
    if part.kind == "call":
        return f"call {part.name}: {part.text}"
    if part.kind == "result":
        return f"error: {part.text}" if part.failed else f"result: {part.text}"
    return part.text
