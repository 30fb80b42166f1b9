"""The scripted provider's server."""

import asyncio
import threading
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from aiohttp import web
from cachetools import LRUCache

from .apis.registry import get_api, get_api_name, get_path_api, validate_request
from .bodies import count_value_tokens, get_head, normalize_value
from .errors import InvalidRequestError, require_valid
from .json_values import compute_digest, extract_text, parse_json_or_text
from .overflow import build_overflow_failure
from .polling import wait_until
from .profiles import PROFILE_CHECKS
from .records import Failure, RawResponse, RecordedRequest
from .response_writer import write_response
from .side_routes import handle_side_request

HANDOFF_TEXT = """## Goal
Finish the task that the user set.
## Constraints & Preferences
None stated.
## Progress
### Done
The earlier steps.
### In Progress
The current step.
### Blocked
Nothing.
## Key Decisions
None yet.
## Next Steps
Carry on.
## Critical Context
Nothing further."""

_OUTPUT_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MAX_BODY_BYTES = 1 << 30
_MAX_CACHED_PREFIXES = 50_000
_MAX_CALLBACK_THREADS = 64


def _create_kind_filter(kind):
    return property(lambda self: [request for request in self.requests if request.kind == kind])


class Provider:
    """A loopback server that validates requests as the real providers do, and answers from a script.

    A turn gets the next reply from `enqueue_replies`, or else the result of `on_turn(request)`. A summary request,
    whose last item contains "Critical Context" and "handoff", goes to `on_summary`, and a native compaction request to
    `on_compaction`. A reply is a str, a `Reply` or a `Failure`. Tests may assign the callbacks. These run in a thread
    and may block; an exception in one is raised again when the provider closes.

    The options are also attributes, and may be changed between requests:

    window                     the context window, in tokens
    chunk_size                 characters per stream delta
    accept_foreign_signatures  accept signatures and encrypted content that the kit did not issue
    require_alternating_roles  apply a local chat template: one system message, then user and assistant alternately
    overflow_format            one of `OVERFLOW_FORMATS`; the default depends on the API
    overflow_in_stream         report an overflow as a stream event
    reserve_output             count the requested output tokens against `window`
    profile                    a key of `PROFILE_CHECKS`: also apply that upstream's rules
    record_requests            if False, keep only `request_counts`, a Counter of request kinds
    """

    turns = _create_kind_filter("turn")  # includes turns that were answered with a `Failure`
    summaries = _create_kind_filter("summary")
    compactions = _create_kind_filter("compaction")
    rejected = _create_kind_filter("rejected")
    overflowed = _create_kind_filter("overflowed")
    unsupported = _create_kind_filter("unsupported")  # valid requests that `profile` rejects

    def __init__(
        self,
        window=200_000,
        *,
        port=0,
        chunk_size=5,
        accept_foreign_signatures=False,
        require_alternating_roles=False,
        overflow_format=None,
        overflow_in_stream=False,
        reserve_output=False,
        profile=None,
        record_requests=True,
    ):
        self.window = window
        self.port = port
        self.chunk_size = chunk_size
        self.accept_foreign_signatures = accept_foreign_signatures
        self.require_alternating_roles = require_alternating_roles
        self.overflow_format = overflow_format
        self.overflow_in_stream = overflow_in_stream
        self.reserve_output = reserve_output
        self.profile = profile
        self.record_requests = record_requests
        self.on_turn = lambda request: "Understood."
        self.on_summary = lambda request: HANDOFF_TEXT
        self.on_compaction = lambda request: HANDOFF_TEXT
        self.requests = []
        self.request_counts = Counter()
        self._queued_replies = deque()
        self._cached_prefixes = LRUCache(_MAX_CACHED_PREFIXES)
        self._callback_errors = []

    def enqueue_replies(self, *replies):
        self._queued_replies.extend(replies)

    def clear_requests(self):
        self.requests.clear()
        self.request_counts.clear()

    def wait_until(self, condition, timeout=10):
        try:
            wait_until(condition, timeout)
        except AssertionError as error:
            error.add_note(f"request counts: {dict(self.request_counts)}")
            raise

    def __enter__(self):
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        self._callback_pool = ThreadPoolExecutor(_MAX_CALLBACK_THREADS)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run_on_loop(self._runner.setup())
        self._run_on_loop(web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start())
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    def __exit__(self, *exception_info):
        self._run_on_loop(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        self._callback_pool.shutdown(wait=False)
        if self._callback_errors:
            raise self._callback_errors[0]

    def _run_on_loop(self, coroutine):
        asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _handle_request(self, http_request):
        raw_body = await http_request.read()
        request = RecordedRequest(
            api=get_api_name(http_request.path),
            method=http_request.method,
            path=http_request.path,
            query=dict(http_request.query),
            headers=http_request.headers,
            raw_body=raw_body,
            target=http_request.raw_path,
            body=parse_json_or_text(raw_body.decode(errors="replace")) if raw_body else {},
        )
        try:
            outcome = self._classify_request(request)
        except InvalidRequestError as error:
            outcome = _reject_request(request, str(error), error.code)
        except (KeyError, TypeError, AttributeError, IndexError) as error:
            outcome = _reject_request(request, f"Missing or malformed field: {error!r}")
        self.request_counts[request.kind] += 1
        if self.record_requests:
            self.requests.append(request)
        try:
            outcome = outcome or await self._get_scripted_outcome(request)
            return await write_response(http_request, request, outcome, self.chunk_size)
        except asyncio.CancelledError, ConnectionError:
            request.disconnected = True
            raise asyncio.CancelledError from None

    def _classify_request(self, request):
        """Validate `request` and set its kind and token counts. Return its response, or None if that is scripted."""
        require_valid(isinstance(request.body, dict), "The request body is not a valid JSON object.")
        api = get_path_api(request.path)
        operation = api.get_operation(request.path)
        if request.method != "POST" or operation is None:
            return api.handle_side_request(request) or handle_side_request(request)
        api = get_api(api.unwrap_request(request))
        request.model = api.get_model(request)
        if self.profile and (failure := PROFILE_CHECKS[self.profile](request)):
            request.kind = "unsupported"
            return failure
        request.binds_thinking = self.profile != "deepseek"
        validate_request(request, self.accept_foreign_signatures, self.require_alternating_roles)

        parts = [get_head(request.body), *request.items]
        token_counts = [count_value_tokens(part) for part in parts]
        request.input_tokens = sum(token_counts)
        if operation == "count":
            request.kind = "count"
            return RawResponse(200, api.build_count_body(request.input_tokens))
        if overflow := self._check_window(api, request):
            request.kind = "overflowed"
            request.rejection_reason = extract_text(overflow.body)
            return overflow

        request.cached_tokens = self._update_prompt_cache(request.model, parts, token_counts)
        if api.is_compaction_request(request):
            request.kind = "compaction"
        elif _is_summary_request(request):
            request.kind = "summary"
        else:
            request.kind = "turn"
        return None

    def _check_window(self, api, request):
        """Return a `Failure` if `request` does not fit in `window`, or else None."""
        output_tokens = 0
        if self.reserve_output:
            output_tokens = next(filter(None, map(request.body.get, _OUTPUT_LIMIT_FIELDS)), 0)
        if request.input_tokens + output_tokens <= self.window:
            return None
        input_fits = request.input_tokens <= self.window
        default_format = api.output_overflow_format if input_fits else api.input_overflow_format
        format_name = self.overflow_format or default_format
        failure = build_overflow_failure(format_name, request.input_tokens, self.window, output_tokens)
        return replace(failure, in_stream=failure.in_stream or self.overflow_in_stream)

    def _update_prompt_cache(self, model, parts, token_counts):
        """Cache every prefix of `parts`, and return the number of tokens that were already cached."""
        cached_tokens = 0
        prefix_digest = model
        for part, token_count in zip(parts, token_counts, strict=True):
            prefix_digest = compute_digest(prefix_digest, normalize_value(part))
            if self._cached_prefixes.get(prefix_digest):
                cached_tokens += token_count
            self._cached_prefixes[prefix_digest] = True
        return cached_tokens

    async def _get_scripted_outcome(self, request):
        if request.kind == "turn" and self._queued_replies:
            return self._queued_replies.popleft()
        callback = {"turn": self.on_turn, "summary": self.on_summary, "compaction": self.on_compaction}[request.kind]
        try:
            return await self._loop.run_in_executor(self._callback_pool, callback, request)
        except Exception as error:
            self._callback_errors.append(error)
            return Failure(500, repr(error))


def _reject_request(request, reason, code=None):
    request.kind = "rejected"
    request.rejection_reason = reason
    return Failure(400, get_path_api(request.path).build_error_body(reason, 400, code))


def _is_summary_request(request):
    text = request.last_item_text
    return "Critical Context" in text and "handoff" in text.lower()
