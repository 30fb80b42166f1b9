"""Pairs each answer in a history with the personal data that the model asked for before it."""

from collections.abc import Iterable, Iterator, Sequence

from foldline.redact.answers import is_retry_request, list_requested_labels, may_request_value
from foldline.view.items import Item
from foldline.wire.adapter import ApiAdapter

_MAX_ANSWER_RESULT_BYTES = 400  # a short tool result may be the user's answer to a tool that asks questions
_MAX_LOOKBACK_ITEMS = 8


def iter_answers(
    api: ApiAdapter, items: Sequence[Item], indices: Iterable[int]
) -> Iterator[tuple[Item, tuple[str, ...]]]:
    """Yield each of the consecutive `items` at `indices` that follows a request for personal data, with its labels."""
    for index in indices:
        item = items[index]
        is_answer = item.is_prompt or (item.result_ids and len(item.raw) <= _MAX_ANSWER_RESULT_BYTES)
        if is_answer and (labels := _find_open_question(api, item, items[max(0, index - _MAX_LOOKBACK_ITEMS) : index])):
            yield item, labels


def _find_open_question(api: ApiAdapter, answer: Item, preceding_items: Sequence[Item]) -> tuple[str, ...]:
    """Return the labels of the latest model message, or of an earlier one if the latest only asks to try again."""
    part_kind = "assistant" if answer.is_prompt else "call"
    for item in reversed(preceding_items):
        if item.role != "model":
            continue
        if may_request_value(item.raw):
            texts = [part.text for part in api.parse_parts(item.decode()) if part.kind == part_kind]
            # The arguments of most calls name fields without asking for them.
            if labels := list_requested_labels("\n".join(text for text in texts if answer.is_prompt or "?" in text)):
                return labels
        if not (answer.is_prompt and (item.calls or is_retry_request(item.raw))):
            break
    return ()
