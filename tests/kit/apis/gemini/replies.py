"""Renders a scripted reply as Gemini does. Calls have no ids."""

from ...bodies import unwrap_body
from ...records import RenderedReply
from ...signatures import create_signature
from ..rendering import compute_usage, generate_reply_id, split_text


def render_reply(request, reply, chunk_size):
    thoughts = [{"text": text, "thought": True} for text in _list_thought_texts(request, reply)]
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments, *_ in reply.calls]
    texts = [{"text": reply.text}] if reply.text else []
    deltas = [{"text": delta} for delta in split_text(reply.text, chunk_size)]
    if calls:
        calls[0]["thoughtSignature"] = create_signature(calls[0]["functionCall"]["name"])
    elif thoughts and texts:  # in a stream, the signature arrives in a last part without text
        signature = {"thoughtSignature": create_signature("")}
        texts[0] |= signature
        deltas.append({"text": ""} | signature)

    usage = compute_usage(request, reply)
    fields = {"modelVersion": request.model, "responseId": generate_reply_id()}
    usage_metadata = {
        "promptTokenCount": usage.input_tokens,
        "cachedContentTokenCount": usage.cached_tokens,
        "candidatesTokenCount": usage.output_tokens,
        "totalTokenCount": usage.input_tokens + usage.output_tokens,
    }

    def build_response(parts, is_last):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        if not is_last:
            return {"candidates": [candidate], **fields}
        candidate["finishReason"] = "MAX_TOKENS" if reply.hit_token_limit else "STOP"
        return {"candidates": [candidate], "usageMetadata": usage_metadata, **fields}

    *leading_chunks, last_chunk = [[part] for part in thoughts + deltas] + ([calls] if calls else []) or [[]]
    events = [build_response(parts, is_last=False) for parts in leading_chunks] + [build_response(last_chunk, True)]
    return RenderedReply(build_response(thoughts + texts + calls, is_last=True), events)


def _list_thought_texts(request, reply):
    if isinstance(reply.thinking, str):
        return [reply.thinking]
    settings = (unwrap_body(request.body).get("generationConfig") or {}).get("thinkingConfig") or {}
    is_requested = settings.get("includeThoughts") or settings.get("include_thoughts")
    return ["Let me think."] if (is_requested if reply.thinking is None else reply.thinking) else []
