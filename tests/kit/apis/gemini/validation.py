"""The rules by which Gemini rejects a request."""

from ...bodies import unwrap_body
from ...errors import require_valid
from ...signatures import is_kit_signature, verify_signature

UNCHECKED_SIGNATURE = "skip_thought_signature_validator"

_REQUEST_FIELDS = {
    *("contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings"),
    *("cachedContent", "labels", "model", "session_id"),
}
_ENVELOPE_FIELDS = {"request", "generateContentRequest", "model", "project", "user_prompt_id", "enabled_credit_types"}
_DATA_KEYS = {
    *("text", "inlineData", "fileData", "functionCall", "functionResponse", "executableCode", "codeExecutionResult")
}


def list_members(content, key):
    return [part[key] for part in content["parts"] if key in part]


def validate_request(request, accept_foreign_signatures):
    body = unwrap_body(request.body)
    unknown_names = body.keys() - _REQUEST_FIELDS
    if body is not request.body:
        unknown_names |= request.body.keys() - _ENVELOPE_FIELDS
    require_valid(not unknown_names, f"Invalid JSON payload received. Unknown name {unknown_names}")
    require_valid(
        "cachedContent" not in body or body.keys().isdisjoint(("systemInstruction", "tools", "toolConfig")),
        "CachedContent can not be used with GenerateContent request setting system_instruction, tools or tool_config.",
    )
    require_valid(body.get("tools") or "toolConfig" not in body, "Function calling config is set without declarations.")
    contents = request.items
    require_valid(contents, "contents is not specified")
    for content in contents:
        require_valid(content.get("role", "user") in ("user", "model"), "Please use a valid role: user, model.")
        require_valid(content["parts"], "contents.parts must not be empty.")
        for part in content["parts"]:
            require_valid(len(part.keys() & _DATA_KEYS) == 1, "required oneof field 'data' must have one field")
        for response in list_members(content, "functionResponse"):
            require_valid(isinstance(response["response"], dict), "function_response.response must be a Struct")
    _validate_pairs(contents)
    if not request.path.endswith(":countTokens"):
        _validate_signatures(contents, accept_foreign_signatures)


def _validate_pairs(contents):
    previous = {"role": "model", "parts": []}
    for content in contents:
        call_names = [call["name"] for call in list_members(previous, "functionCall")]
        response_names = [response["name"] for response in list_members(content, "functionResponse")]
        require_valid(
            sorted(call_names) == sorted(response_names),
            "Please ensure that the number of function response parts is equal to the number of function call parts.",
        )
        require_valid(
            previous.get("role") != "model" or not list_members(content, "functionCall"),
            "Please ensure that function call turn comes immediately after a user turn or after a function response.",
        )
        previous = content


def _validate_signatures(contents, accept_foreign_signatures):
    """The first call of each step since the last user message needs a signature."""
    is_current_turn = True
    for content in reversed(contents):
        if content.get("role") != "model" and not list_members(content, "functionResponse"):
            is_current_turn = False
        first_call = next((part for part in content["parts"] if "functionCall" in part), None)
        if not (first_call and is_current_turn):
            continue
        signature = first_call.get("thoughtSignature")
        require_valid(signature, "Function call is missing a thought_signature in functionCall parts.")
        if signature != UNCHECKED_SIGNATURE and (is_kit_signature(signature) or not accept_foreign_signatures):
            standard_signature = signature.replace("-", "+").replace("_", "/")  # the SDK re-encodes it
            claims = verify_signature(standard_signature, first_call["functionCall"]["name"])
            require_valid(claims is not None, "Corrupted thought signature.")
