"""Fuzz replies, streamed and not. Chunk boundaries must not change the result, and no reply may crash a turn."""

import json
import re
from itertools import pairwise

from foldline.engine import HttpResponse
from foldline.errors import FoldlineError
from foldline.redact import Restorer
from foldline.redact.placeholder import create_placeholder
from foldline.wire.registry import get_adapter
from stress.fuzz.engine_harness import EngineHarness, build_chunked_response, build_reply_response, render_sample_reply
from stress.fuzz.mutation import JsonMutator, copy_json, corrupt_bytes, encode_mutated_json
from stress.fuzz.runner import run_fuzzer
from tests import kit

_SECRET = kit.generate_secret()
_PLACEHOLDER = create_placeholder(b"", "key", _SECRET)
_TOOL_CALL_REPLY = kit.Reply(
    "Hm.", [("edit", {"text": f"a={_PLACEHOLDER}"}), ("read", {})], thinking=f"So {_PLACEHOLDER}."
)
_SEED_REPLIES = (
    kit.Reply(f"It is {_PLACEHOLDER}, z"),
    _TOOL_CALL_REPLY,
    kit.Reply(calls=[("bash", f"echo {_PLACEHOLDER}")]),
    kit.Reply(f"Half of {_PLACEHOLDER[:9]}", hit_token_limit=True),
)
# Fields and types that other backends send and the test kit does not.
_EXTRA_SAMPLES = [
    {"refusal": "No z", "function_call": {"name": "f", "arguments": "{z"}, "custom": {"input": "z"}, "error": "x"},
    {"content": [{"type": "text", "text": _PLACEHOLDER}], "iterations": [{"input_tokens": 3}], "command_index": 1},
    *({"type": name} for name in ("citations_delta", "compaction_delta", "compaction", "response.audio.delta")),
    {"type": "input_file", "file_data": "data:text/plain;base64,eg==", "filename": "a.txt"},
]
_CONFIGS = ({}, {"fold": {"report_unfolded_after": 1, "budget": 300, "method": "digest"}})
_CASE_WEIGHTS = {"parser": 4, "engine_stream": 1, "engine_whole": 1}


def _build_samples(api):
    """Return [body, events] pairs: the seed replies, and streams that end in a context overflow error."""
    samples = [render_sample_reply(api, reply) for reply in _SEED_REPLIES]
    tool_call_sample = render_sample_reply(api, _TOOL_CALL_REPLY)
    kit_api = kit.get_api(api)
    event_counts = {
        "anthropic": kit_api.opening_event_count,
        "responses_failed": kit_api.opening_event_count,
        "gemini": 7,
    }
    for overflow_format, event_count in event_counts.items():
        error_body = kit.build_overflow_failure(overflow_format, 9000, 8000).body
        events = tool_call_sample.events[:event_count]
        samples.append((error_body, [*events, kit_api.build_error_event(error_body, events)]))
    samples.append(tool_call_sample)
    # The kit's ids are random, and a case must depend only on its number.
    return json.loads(re.sub("kit[0-9a-f]{16}", "kit", json.dumps(samples)))


def _encode_stream(rng, events):
    line_ending = rng.choice([b"\n", b"\n", b"\r\n", b"\r"])
    payloads = [b"[DONE]" if event == "[DONE]" else encode_mutated_json(event) for event in events]
    return b"".join(b"data: " + payload + line_ending * 2 for payload in payloads)


def _split_randomly(rng, content):
    offsets = {rng.randint(0, len(content)) for _ in range(rng.choice([1, 5, 60]))}
    return [content[start:end] for start, end in pairwise(sorted({0, len(content), *offsets}))]


def _parse_stream(api, chunks):
    """Return the parser's results in a comparable form, or the type of its error."""
    parser = get_adapter(api).create_stream_parser(Restorer({_PLACEHOLDER: _SECRET}), extra_input_tokens=5)
    try:
        output = b"".join(parser.feed_chunk(chunk) for chunk in chunks if chunk) + parser.flush()
        return output.split(), parser.build_reply(), parser.is_complete
    except FoldlineError as error:
        return type(error)


class _StreamFuzzer:
    def __init__(self):
        self._samples = {api: _build_samples(api) for api in kit.API_NAMES}
        self._mutators = {api: JsonMutator([samples, _EXTRA_SAMPLES]) for api, samples in self._samples.items()}
        self._harness = EngineHarness(*_CONFIGS)

    def run_case(self, rng):
        api = rng.choice(kit.API_NAMES)
        body, events = copy_json(rng.choice(self._samples[api]))
        (case_kind,) = rng.choices(list(_CASE_WEIGHTS), _CASE_WEIGHTS.values())
        is_streamed = case_kind != "engine_whole"
        self._mutators[api].mutate_in_place(rng, events if is_streamed else body)
        content = _encode_stream(rng, events) if is_streamed else encode_mutated_json(body)
        if rng.random() < 0.2:
            content = corrupt_bytes(rng, content)

        if case_kind == "parser":
            expected = _parse_stream(api, [content])
            assert _parse_stream(api, _split_randomly(rng, content)) == expected, (
                "the result depends on chunk boundaries"
            )
        else:
            self._check_engine(rng, api, content, is_streamed)
        return case_kind

    def _check_engine(self, rng, api, content, is_streamed):
        def handle_upstream_request(request):
            placeholder = re.search(rb"ZFL_\w+", request.body)[0]
            chunks = _split_randomly(rng, content.replace(_PLACEHOLDER.encode(), placeholder))
            if is_streamed or rng.random() < 0.8:
                return build_chunked_response(chunks, is_streamed)
            return HttpResponse(400, {}, content)

        path = kit.API_PATHS[api]
        prompt = f"Use {_SECRET}"
        self._harness.start_case(rng, handle_upstream_request)
        first_body = kit.build_body(api, [prompt], stream=is_streamed)
        response = self._harness.send_client_request(path, encode_mutated_json(first_body))
        if response.cause:
            assert response.cause.status != 400, f"an upstream fault is reported as the client's: {response.cause}"

        # Whatever the first turn recorded, the next one must succeed.
        self._harness.handle_upstream_request = lambda request: build_reply_response(api, kit.Reply("Fine."), False)
        next_body = kit.build_body(api, [prompt, kit.build_assistant_message(api, "So."), "On."])
        response = self._harness.send_client_request(path, encode_mutated_json(next_body))
        assert response.status == 200, response.cause


def fuzz_streams(options):
    return run_fuzzer(_StreamFuzzer().run_case, options)
