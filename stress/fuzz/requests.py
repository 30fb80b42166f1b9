"""Fuzz requests through the whole engine. A valid request must give a valid view, without the planted secret."""

import json
from typing import NamedTuple

from foldline.store import queries
from stress.fuzz.engine_harness import EngineHarness, build_reply_response
from stress.fuzz.mutation import (
    RAW_MARKER_PREFIX,
    JsonMutator,
    copy_json,
    corrupt_bytes,
    encode_mutated_json,
    iter_locations,
)
from stress.fuzz.runner import run_fuzzer
from stress.validation import find_rejection_reason
from tests import DATA_DIRECTORY, kit

_SHIELDS = [{"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+", "on": ["user", "assistant", "tool_results"]}]
_CONFIGS = (
    {},
    {"shields": _SHIELDS},
    {"shields": _SHIELDS, "fold": {"budget": 900, "method": "digest", "buffer_turns": 1, "prune_on_compact": True}},
    {"fold": {"budget": 900, "buffer_turns": 0, "prefetch": False}},
    {"models": {kit.DEFAULT_MODEL: {"window": 1500}}, "fold": {"method": "digest"}},
)
_TEXT_KEYS = ("text", "content", "output", "arguments", "input", "instructions", "system", "description", "refusal")
_UNMASKED_KEYS = ("cache_control", "prompt_cache_breakpoint", "tool_choice", "mcp_servers", "logprobs")
_SIGNED_TYPES = ("thinking", "redacted_thinking", "reasoning", "compaction")  # written and signed by the provider
_TEXT_FILE = {"filename": "a.txt", "file_data": "data:text/plain;base64,aGVsbG8="}
_API_SPECIFIC_ITEMS = {
    "chat": [kit.build_user_message("chat", [{"type": "file", "file": _TEXT_FILE}])],
    "messages": [kit.build_user_message("messages", [{"type": "document", "source": {"type": "text", "data": "x"}}])],
    "responses": [
        kit.build_user_message("responses", [{"type": "input_file"} | _TEXT_FILE]),
        {"type": "shell_call", "call_id": "s", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "s", "output": [{"stdout": kit.generate_text(500), "outcome": {}}]},
    ],
}


class _SeedRequest(NamedTuple):
    path: str
    headers: dict
    body: dict


def _build_synthetic_sequence(api):
    """Return three requests of one conversation."""
    tasks = {"todos": [{"content": "Fix it", "status": "pending"}], "plan": [{"step": "Test", "status": "completed"}]}
    edit = {"file_path": "a.py", "new_string": "x"}
    items = [
        "Fix the parser.",
        kit.build_tool_round(
            api, ("read", {"path": "a.py"}, kit.generate_text(500)), ("bash", {"command": "make"}, "Error: no")
        ),
        kit.build_tool_round(api, ("TodoWrite", tasks, "Done."), ("edit", edit, "Done.")),
        kit.build_assistant_message(api, kit.generate_text(300, 1)),
        kit.build_image_message(api),
        kit.build_assistant_message(api, "A dot."),
        _API_SPECIFIC_ITEMS[api],
        kit.build_tool_round(api, ("read", {"path": "b.py"}, kit.generate_text(700, 2))),
        kit.build_assistant_message(api, "Read."),
        "Now test it.",
    ]
    bodies = [kit.build_body(api, items[:item_count], kit.SYSTEM_PROMPT) for item_count in (3, 8, 10)]
    return [_SeedRequest(kit.API_PATHS[api], {}, body) for body in bodies]


def _load_recorded_sequences():
    sequences = []
    for _, requests in kit.load_recorded_sequences(DATA_DIRECTORY):
        sequence = []
        for path, headers, body in requests:
            if not kit.get_api_name(path):
                continue
            if body.get("tools"):  # With all the tools, most mutations would change their schemas.
                body["tools"] = body["tools"][:2]
            lowercase_headers = {name.lower(): value for name, value in headers.items()}
            sequence.append(_SeedRequest(path.partition("?")[0], lowercase_headers, body))
        if sequence:
            sequences.append(sequence)
    return sequences


def _must_be_masked(location):
    """Return whether `location` holds a string that a model reads and that Foldline may change."""
    value = location.container[location.key]
    if not isinstance(value, str) or value.startswith(RAW_MARKER_PREFIX):
        return False
    for container, key in [*location.ancestors, (location.container, location.key)]:
        is_signed = isinstance(container, dict) and str(container.get("type")).startswith(_SIGNED_TYPES)
        if is_signed or key in _UNMASKED_KEYS:
            return False
    is_argument = any(key == "input" and container.get("type") == "tool_use" for container, key in location.ancestors)
    return is_argument or location.key in _TEXT_KEYS


def _plant_text(rng, body, text):
    locations = list(filter(_must_be_masked, iter_locations(body)))
    for container, key, _ in rng.sample(locations, min(len(locations), rng.choice([1, 3]))):
        if key == "arguments":
            container[key] = json.dumps({rng.choice(["id", "type", "command", "signature"]): text})
        else:
            container[key] = rng.choice([f"{container[key]}\n{text}", f"{text} {container[key]}"])


def _build_next_request(rng, api, body):
    """Return a continuation, a retry, a rewind or a trimmed continuation of `body`."""
    items = kit.get_items(body)
    continued = [*items, kit.build_assistant_message(api, "So."), kit.build_user_message(api, "Go on.")]
    rewound = items[: rng.randint(0, len(items))]
    items_field = "input" if api == "responses" else "messages"
    return body | {items_field: rng.choice([continued, continued, continued, items, rewound, continued[2:]])}


def _handle_upstream_request(request):
    reply = kit.Reply("Fine." if request.purpose == "turn" else kit.HANDOFF_TEXT)
    is_streamed = b'"stream":true' in request.body.replace(b" ", b"")
    return build_reply_response(kit.get_api_name(request.path), reply, is_streamed)


class _RequestFuzzer:
    def __init__(self):
        self._synthetic_sequences = [_build_synthetic_sequence(api) for api in kit.API_NAMES]
        self._all_sequences = self._synthetic_sequences + _load_recorded_sequences()
        self._mutator = JsonMutator(request.body for sequence in self._all_sequences for request in sequence)
        self._harness = EngineHarness(*_CONFIGS)

    def run_case(self, rng):
        try:
            return self._send_mutated_requests(rng)
        except Exception as error:
            self._harness.add_request_notes(error)
            raise

    def _send_mutated_requests(self, rng):
        sequence = rng.choice(self._synthetic_sequences if rng.random() < 0.5 else self._all_sequences)
        index = rng.randrange(len(sequence))
        secret = kit.generate_secret(rng.choice(["github", "aws", "stripe"]), rng.random())
        self._harness.start_case(rng, _handle_upstream_request)
        if index > 0 and rng.random() < 0.2:
            previous_request = sequence[index - 1]
            self._check_request(previous_request, encode_mutated_json(previous_request.body))

        seed_request = sequence[index]
        body = copy_json(seed_request.body)
        self._mutator.mutate_in_place(rng, body if rng.random() < 0.4 else kit.get_items(body))
        if rng.random() < 0.2:
            _plant_text(rng, body, "ZEBRA-7")
        _plant_text(rng, body, secret)
        if rng.random() < 0.1:  # Corruption can remove the secret's delimiters, so the secret is not checked.
            return self._check_request(seed_request, corrupt_bytes(rng, encode_mutated_json(body)))

        outcome = self._check_request(seed_request, encode_mutated_json(body), secret)
        if outcome != "refused" and rng.random() < 0.4:
            next_body = _build_next_request(rng, kit.get_api_name(seed_request.path), body)
            self._check_request(seed_request, encode_mutated_json(next_body), secret)
        if rng.random() < 0.1:
            self._render_recorded_views()
        return outcome

    def _check_request(self, seed_request, raw_body, secret=None):
        """Send `raw_body` with the path and headers of `seed_request`, and return the outcome's name."""
        response = self._harness.send_client_request(seed_request.path, raw_body, seed_request.headers)
        is_valid = find_rejection_reason(seed_request.path, raw_body, seed_request.headers) is None
        for request in self._harness.upstream_requests:
            if secret:
                assert secret.encode() not in request.body, "the secret is in the view"
            if is_valid:
                reason = find_rejection_reason(request.path, request.body, request.headers)
                assert reason is None, f"a valid request gave an invalid {request.purpose}: {reason}"
        if response.cause:
            return "refused"
        return "valid" if is_valid else "invalid_but_forwarded"

    def _render_recorded_views(self):
        tenant = self._harness.engine.store.get_tenant(self._harness.tenant_name)
        for summary in queries.list_conversations(tenant):
            view, _ = queries.load_turn(tenant, summary.latest_turn_id)
            view.encode_fields()


def fuzz_requests(options):
    return run_fuzzer(_RequestFuzzer().run_case, options)
