"""Serves Datadog AI Guard's `evaluate` API from Foldline's own shields and masking rules. Nothing is recorded."""

import uuid
from collections.abc import Iterator
from typing import Any

from foldline.engine.executor import run_in_thread
from foldline.engine.http import HttpRequest, HttpResponse, Upstream, build_json_headers
from foldline.engine.model_calls import ModelCaller
from foldline.engine.runtime import Runtime
from foldline.engine.shield_calls import run_screening
from foldline.errors import FoldlineError
from foldline.pipeline.screen import screen_entries
from foldline.redact import Edit, apply_edits
from foldline.shields.replacements import apply_replacements
from foldline.view.history import History
from foldline.view.parsing import parse_history
from foldline.view.state import Entry, Verdict, group_edits_by_value
from foldline.wire.codec import Json, check_depth, decode_json, encode_json, get_object, get_string, join_object
from foldline.wire.registry import CHAT

PATH = "/ai-guard/evaluate"

_CONTENT_TYPE = "application/vnd.api+json"


async def handle_evaluate_request(runtime: Runtime, http_request: HttpRequest, upstream: Upstream) -> HttpResponse:
    """Screen the last message of the request, and report the sensitive values in all of its messages."""
    if http_request.method != "POST":
        raise FoldlineError(f"{PATH} takes a POST")
    history, entries = await run_in_thread(_parse_and_mask, runtime, http_request)
    # The client's headers hold Datadog keys, so none is forwarded. A classifier uses the operator's key.
    classifier_request = HttpRequest(CHAT.get_turn_path(), headers=build_json_headers(), tenant=http_request.tenant)
    # Other AI Guard services are not called, since their URL may point back to this gateway.
    shields = [shield for shield in runtime.shields if not shield.rewrites_text]
    screening = screen_entries(history, entries, [len(entries) - 1], shields)
    result = await run_screening(screening, ModelCaller(runtime, upstream, classifier_request, CHAT))
    body = await run_in_thread(_encode_evaluation, runtime, history, entries, result.entries[-1].verdict)
    return HttpResponse(200, {"content-type": _CONTENT_TYPE}, body)


def build_evaluate_error(error: FoldlineError) -> HttpResponse:
    details = {"status": str(error.status), "title": "Foldline", "code": error.code, "detail": str(error)}
    return HttpResponse(error.status, {"content-type": _CONTENT_TYPE}, encode_json({"errors": [details]}))


def _parse_and_mask(runtime: Runtime, http_request: HttpRequest) -> tuple[History, list[Entry]]:
    tenant = runtime.store.get_tenant(http_request.tenant)
    chat_body = join_object({"messages": encode_json(_parse_messages(http_request.body))})
    history = parse_history(CHAT, chat_body, tenant.id_key, runtime.parse_cache, runtime.config.limits.items)
    masker = runtime.create_standalone_masker(tenant)
    masker.read_questions(CHAT, history.items)
    item_edits = masker.mask_items(CHAT, history.items)
    entries = [
        Entry(node, item.key, edits) for node, item, edits in zip(history.nodes, history.items, item_edits, strict=True)
    ]
    return history, entries


def _parse_messages(body: bytes) -> list[Json]:
    document = decode_json(body)
    check_depth(body, document)
    attributes = get_object(get_object(document, "data"), "attributes") if isinstance(document, dict) else {}
    messages = attributes.get("messages")
    if not (isinstance(messages, list) and messages):
        raise FoldlineError("`data.attributes.messages` must be a list of at least one message")
    for index, message in enumerate(messages):
        if not (isinstance(message, dict) and get_string(message, "role")):
            raise FoldlineError(f"`messages[{index}]` must be an object with a `role`")
    return messages


def _encode_evaluation(runtime: Runtime, history: History, entries: list[Entry], verdict: Verdict | None) -> bytes:
    shield_name = verdict.shield if verdict else ""
    refusals = (shield.refusal for shield in runtime.shields if shield.name == shield_name)
    tags = [shield_name] if shield_name else []
    findings, replacements = _describe_edits(history, entries)
    attributes = {
        "action": "DENY" if shield_name else "ALLOW",
        "reason": next(refusals, "No shield objects."),
        "is_blocking_enabled": True,
        "tags": tags,
        "tag_probs": dict.fromkeys(tags, 1.0),
        "sds_findings": findings,
        "redaction_replacements": replacements,
    }
    return encode_json({"data": {"id": str(uuid.uuid4()), "type": "evaluations", "attributes": attributes}})


def _describe_edits(history: History, entries: list[Entry]) -> tuple[list[Json], list[Json]]:
    """Return `sds_findings` and `redaction_replacements` for the edits of `entries`."""
    findings: list[Json] = []
    replacements: list[Json] = []
    for index, (item, entry) in enumerate(zip(history.items, entries, strict=True)):
        if not entry.edits:
            continue
        message = item.decode()
        slots = CHAT.find_slots(message).texts
        container_paths = dict(_iter_container_paths(message, ""))
        for slot_index, edits in entry.edits:
            slot = slots[slot_index]
            relative_path = container_paths[id(slot.holder)] + _format_path_segment(slot.key)
            path = f"messages[{index}]{relative_path}"
            findings += [_build_finding(path, value_edits) for value_edits in group_edits_by_value(edits)]
            if _is_writable_path(message, relative_path):
                replacements.append({"path": path, "replacement": apply_edits(slot.text, edits)})
    return findings, replacements


def _build_finding(path: str, value_edits: list[Edit]) -> Json:
    kind = value_edits[0].kind
    location = {"path": path, "start_index": value_edits[0].start, "end_index_exclusive": value_edits[-1].end}
    return {"rule_display_name": kind, "rule_tag": kind, "category": kind, "location": location}


def _is_writable_path(message: Json, relative_path: str) -> bool:
    """Return whether an AI Guard client would apply a replacement at `relative_path` of `message`."""
    replacement = {"path": f"messages[0]{relative_path}", "replacement": ""}
    return apply_replacements([message], [replacement]).skipped_count == 0


def _format_path_segment(key: str | int) -> str:
    return f"[{key}]" if isinstance(key, int) else f".{key}"


def _iter_container_paths(value: Any, path: str) -> Iterator[tuple[int, str]]:
    """Yield the `id` and the path of each object and array in `value`."""
    if isinstance(value, dict | list):
        yield id(value), path
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _iter_container_paths(child, path + _format_path_segment(key))
