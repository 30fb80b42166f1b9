"""The requests that Responses rejects when it stores nothing, with the provider's messages."""

import re

from ...bodies import get_block_types
from ...errors import require_valid
from ...signatures import is_kit_signature, verify_signature
from .items import CALL_TYPES, OUTPUT_TYPES

_ROLES = ("system", "developer", "user", "assistant")
_ID_WITH_REASONING_PATTERN = re.compile(r"[a-z]+_(?P<reply_id>kit\w+)_r\d+")


def validate_request(request, accept_foreign_signatures):
    _validate_no_stored_state(request.body)
    items = request.items
    require_valid(items, "One of 'input', 'previous_response_id', 'prompt' or 'conversation' must be provided.")
    seen_ids = set()
    for index, item in enumerate(items):
        item_type = _get_item_type(item)
        is_last = index == len(items) - 1
        _validate_item_id(item, item_type, seen_ids)
        seen_ids.add(item.get("id"))
        if item_type in ("reasoning", "compaction"):
            _validate_encrypted_content(item, accept_foreign_signatures)
        if item_type == "reasoning":
            _validate_reasoning_successor(item, {} if is_last else items[index + 1])
        elif item_type == "message":
            _validate_message(item, f"input[{index}]")
        elif item_type == "configuration_update":
            is_adjacent = not is_last and items[index + 1].get("type") == item_type
            require_valid(not is_adjacent, "Two 'configuration_update' items must not be adjacent.")
        elif item_type == "compaction_trigger":
            require_valid(is_last, "A 'compaction_trigger' item must be the final input item.")
    _validate_tool_pairs(items)


def _get_item_type(item):
    return item.get("type") or ("message" if "role" in item else "item_reference")


def _validate_no_stored_state(body):
    previous_id = body.get("previous_response_id")
    require_valid(
        not previous_id, f"Previous response with id '{previous_id}' not found.", code="previous_response_not_found"
    )
    require_valid(not body.get("conversation"), f"Conversation with id '{body.get('conversation')}' not found.")


def _validate_item_id(item, item_type, seen_ids):
    item_id = item.get("id")
    is_reference = item_type == "item_reference" or (item_type == "reasoning" and not item.get("encrypted_content"))
    require_valid(
        not is_reference, f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to false."
    )
    if not item_id:
        return
    require_valid(
        item_id not in seen_ids, f"Duplicate item found with id {item_id}. Remove duplicate items from your input."
    )
    if match := _ID_WITH_REASONING_PATTERN.fullmatch(item_id):
        reasoning_id = f"rs_{match['reply_id']}"
        require_valid(
            reasoning_id in seen_ids,
            f"Item '{item_id}' of type '{item_type}' was provided without its required 'reasoning' item: "
            f"'{reasoning_id}'.",
        )


def _validate_encrypted_content(item, accept_foreign_signatures):
    signature = item["encrypted_content"]
    if accept_foreign_signatures and not is_kit_signature(signature):
        return
    claims = verify_signature(signature, item["type"])
    require_valid(
        claims and item.get("id") in (None, claims[0]),
        f"The encrypted content for item {item.get('id')} could not be verified.",
        code="invalid_encrypted_content",
    )


def _validate_reasoning_successor(item, next_item):
    item_id = item.get("id")
    if item_id and next_item.get("id") and is_kit_signature(item["encrypted_content"]):
        has_successor = next_item["id"].endswith(item_id.removeprefix("rs") + "_r0")
    else:
        next_type = next_item.get("type", "")
        has_successor = next_item.get("role") == "assistant" or next_type.endswith(("_call", "reasoning"))
    require_valid(
        has_successor, f"Item '{item_id}' of type 'reasoning' was provided without its required following item."
    )


def _validate_message(item, path):
    role = item["role"]
    require_valid(role in _ROLES, f"Invalid value for '{path}.role'.")
    require_valid(isinstance(item["content"], str | list), f"Invalid type for '{path}.content'.")
    if isinstance(item["content"], str):
        return
    for part_type in get_block_types(item):
        is_allowed = part_type in ("output_text", "refusal") if role == "assistant" else part_type.startswith("input_")
        require_valid(is_allowed, f"Invalid value: '{part_type}' in '{path}.content' of a message with role '{role}'.")


def _validate_tool_pairs(items):
    call_ids = set()
    pending_call_ids = []
    for index, item in enumerate(items):
        item_type = item.get("type")
        if item_type in CALL_TYPES:
            arguments = item["arguments" if item_type == "function_call" else "input"]
            require_valid(isinstance(arguments, str), f"Invalid input[{index}].")
            call_ids.add(item["call_id"])
            pending_call_ids.append(item["call_id"])
        elif item_type in OUTPUT_TYPES:
            require_valid(isinstance(item["output"], str | list), f"Invalid type for 'input[{index}].output'.")
            require_valid(
                item["call_id"] in call_ids,
                f"No tool call found for function call output with call_id {item['call_id']}.",
            )
            pending_call_ids = [call_id for call_id in pending_call_ids if call_id != item["call_id"]]
    require_valid(not pending_call_ids, f"No tool output found for function call {', '.join(pending_call_ids)}.")
