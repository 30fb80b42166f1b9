"""The requests that Messages rejects, with the provider's messages."""

import re

from ...bodies import get_block_types, get_blocks
from ...errors import require_valid
from ...signatures import is_kit_signature, verify_signature
from .items import THINKING_TYPES, find_cache_breakpoints
from .signed_prefix import SignedPrefix

_COUNT_PATH_SUFFIXES = ("/count_tokens", "/count-tokens", "/count-tokens:rawPredict")
_COMPACTION_BETA = "compact-2026-09-04"
_THINKING_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_MAX_CACHE_BREAKPOINTS = 4
_MIN_THINKING_BUDGET_TOKENS = 1024
_REQUIRED_ROLES = {"tool_result": "user", "tool_use": "assistant"} | dict.fromkeys(THINKING_TYPES, "assistant")


def validate_request(request, accept_foreign_signatures):
    body = request.body
    is_count_request = request.path.endswith(_COUNT_PATH_SUFFIXES)
    if not is_count_request:
        require_valid(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
    require_valid(body["messages"], "messages: at least one message is required")
    for index, message in enumerate(body["messages"]):
        _validate_message(message, f"messages.{index}")
    for block in get_blocks(body.get("system") or []):
        require_valid(block["text"].strip(), "system: text must be non-empty")

    turns = _merge_consecutive_messages(body["messages"])
    _validate_turn_order(turns, may_end_with_assistant=is_count_request or body.get("compaction"))
    _validate_system_turns(turns)
    _validate_tool_pairs(turns, body.get("tools"))
    _validate_cache_markers(body)
    _validate_signatures(request, accept_foreign_signatures)
    if is_count_request:
        return
    if body.get("compaction"):
        require_valid(_has_beta(request, _COMPACTION_BETA), "compaction: Extra inputs are not permitted")
        require_valid(not body.get("context_management"), "compaction: cannot be combined with `context_management`")
    elif (body.get("thinking") or {}).get("type") == "enabled":
        _validate_manual_thinking(body, turns)


def _has_beta(request, beta):
    if request.api == "bedrock_invoke":
        return beta in request.body.get("anthropic_beta", [])
    return any(beta in value for value in request.headers.getall("anthropic-beta", []))


def _validate_message(message, path):
    role = message["role"]
    require_valid(role in ("user", "assistant", "system"), f"{path}: Unexpected role {role!r}")
    require_valid(message["content"] or role == "system", f"{path}: all messages must have non-empty content")
    empty_text_error = f"{path}: text content blocks must be non-empty and contain non-whitespace text"
    for block in get_blocks(message["content"]):
        block_type = block["type"]
        if block_type == "text":
            require_valid(block["text"].strip(), empty_text_error)
        elif block_type == "tool_result":
            for part in get_blocks(block.get("content") or []):
                require_valid(part["type"] != "text" or part["text"], empty_text_error)
        elif block_type == "tool_use":
            require_valid(isinstance(block["input"], dict), f"{path}: tool_use.input: should be a dictionary")
            require_valid(re.fullmatch(r"[\w-]+", block["id"]), f"{path}: tool_use.id: should match pattern")
        required_role = _REQUIRED_ROLES.get(block_type, role)
        require_valid(role == required_role, f"{path}: `{block_type}` blocks can only be in `{required_role}` messages")


def _merge_consecutive_messages(messages):
    """Return one turn for each run of messages with the same role."""
    turns = []
    for message in messages:
        if not turns or turns[-1]["role"] != message["role"]:
            turns.append({"role": message["role"], "content": []})
        turns[-1]["content"] += get_blocks(message["content"])
    return turns


def _validate_turn_order(turns, may_end_with_assistant):
    starts_with_compaction = get_block_types(turns[0])[:1] == ["compaction"]
    if not starts_with_compaction:
        require_valid(turns[0]["role"] == "user", 'messages: first message must use the "user" role')
    if turns[-1]["role"] == "assistant":
        require_valid(
            may_end_with_assistant or "server_tool_use" in get_block_types(turns[-1]),
            "This model does not support assistant message prefill. The conversation must end with a user message.",
        )
    blocks = [block for turn in turns for block in turn["content"]]
    compaction_blocks = [block for block in blocks if block["type"] == "compaction" and block.get("signature")]
    if compaction_blocks:
        require_valid(
            starts_with_compaction and len(compaction_blocks) == 1,
            "messages: one `compaction` block is allowed, and it goes first",
        )


def _validate_system_turns(turns):
    for previous_turn, turn, next_turn in zip(turns, turns[1:], [*turns[2:], None], strict=False):
        if turn["role"] != "system":
            continue
        previous_type = get_block_types(previous_turn)[-1]
        follows_input = (
            previous_turn["role"] == "user" or previous_type.endswith("_tool_result") or previous_type == "compaction"
        )
        precedes_output = next_turn is None or next_turn["role"] == "assistant"
        require_valid(
            follows_input and precedes_output,
            "messages: a `system` message must follow a `user` turn and be last or precede an `assistant` turn",
        )


def _validate_tool_pairs(turns, tools):
    pending_call_ids = []
    call_ids = set()
    for index, turn in enumerate([*turns, {"content": []}]):  # the empty turn detects unanswered calls at the end
        path = f"messages.{index}"
        result_ids = [block["tool_use_id"] for block in turn["content"] if block["type"] == "tool_result"]
        for call_id in result_ids:
            require_valid(
                call_id in pending_call_ids,
                f"{path}: unexpected `tool_use_id` found in `tool_result` blocks: {call_id}.",
            )
            pending_call_ids.remove(call_id)
        require_valid(
            not pending_call_ids,
            f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(pending_call_ids)}.",
        )
        leading_types = set(get_block_types(turn)[: len(result_ids)])
        require_valid(leading_types <= {"tool_result"}, f"{path}: `tool_result` blocks must come before other content.")
        for block in turn["content"]:
            if block["type"] == "tool_use":
                require_valid(block["id"] not in call_ids, f"{path}: `tool_use` ids must be unique")
                call_ids.add(block["id"])
                pending_call_ids.append(block["id"])
    if call_ids:
        require_valid(tools, "Requests which include `tool_use` or `tool_result` blocks must define `tools`.")
    tool_names = [tool["name"] for tool in tools or [] if "name" in tool]
    require_valid(len(tool_names) == len(set(tool_names)), "tools: Tool names must be unique.")


def _validate_cache_markers(body):
    breakpoints = find_cache_breakpoints(body)
    require_valid(
        len(breakpoints) <= _MAX_CACHE_BREAKPOINTS,
        f"A maximum of {_MAX_CACHE_BREAKPOINTS} blocks with cache_control may be provided. Found {len(breakpoints)}.",
    )
    require_valid(
        all(block.get("type") not in THINKING_TYPES for block in breakpoints),
        "thinking.cache_control: Extra inputs are not permitted",
    )
    short_ttl_flags = [block["cache_control"].get("ttl") != "1h" for block in breakpoints]
    require_valid(
        short_ttl_flags == sorted(short_ttl_flags),
        "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block",
    )


def _validate_signatures(request, accept_foreign_signatures):
    binding = (request.body.get("thinking") or {}).get("block_binding") or {}
    if binding:
        require_valid(
            _has_beta(request, _THINKING_BINDING_BETA), "thinking.block_binding: Extra inputs are not permitted"
        )
    allows_prefix_mismatch = binding.get("prefix_mismatch_behavior") == "drop_block" or not request.binds_thinking
    prefix = SignedPrefix(request.body)
    for message_index, message in enumerate(request.body["messages"]):
        for block_index, block in enumerate(get_blocks(message["content"])):
            path = f"messages.{message_index}.content.{block_index}"
            _validate_block_signature(block, path, prefix, accept_foreign_signatures, allows_prefix_mismatch)
            prefix.add_block(message["role"], block)


def _validate_block_signature(block, path, prefix, accept_foreign_signatures, allows_prefix_mismatch):
    is_thinking = block["type"] in THINKING_TYPES
    if not is_thinking and block["type"] != "compaction":
        return
    signature = block.get("signature") or block.get("data")
    error_message = f"{path}: Invalid `signature` in `{block['type']}` block"
    if is_thinking:
        require_valid(signature, error_message)
    if accept_foreign_signatures and not is_kit_signature(signature):
        return
    claims = verify_signature(signature, block.get("thinking" if is_thinking else "content"))
    require_valid(claims, error_message)
    if is_thinking and not allows_prefix_mismatch:
        require_valid(
            prefix.matches_claims(*claims), f"{error_message}. The block is bound to a different conversation."
        )


def _validate_manual_thinking(body, turns):
    budget_tokens = body["thinking"]["budget_tokens"]
    require_valid(
        budget_tokens >= _MIN_THINKING_BUDGET_TOKENS,
        f"thinking.enabled.budget_tokens: Input should be greater than or equal to {_MIN_THINKING_BUDGET_TOKENS}",
    )
    require_valid(body["max_tokens"] > budget_tokens, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    forces_tool_use = (body.get("tool_choice") or {}).get("type") in ("any", "tool")
    require_valid(not forces_tool_use, "Thinking may not be enabled when tool_choice forces tool use.")

    # The assistant's turn continues through tool results, until a user message has other content.
    first_block_type = None
    for turn in turns:
        block_types = get_block_types(turn)
        if turn["role"] == "user" and set(block_types) != {"tool_result"}:
            first_block_type = None
        elif turn["role"] == "assistant" and not first_block_type:
            first_block_type = next((block_type for block_type in block_types if block_type != "compaction"), None)
    require_valid(
        first_block_type in (None, *THINKING_TYPES),
        f"Expected `thinking` or `redacted_thinking`, but found `{first_block_type}`. When `thinking` is enabled, a "
        "final `assistant` message must start with a thinking block.",
    )
