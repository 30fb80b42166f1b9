"""Obtains a handoff from a model, for a history of any size.

The first choice is the prefix of the view that the provider has cached. If that overflows, the cut moves back.
If no cut fits, the same text is sent as a transcript: whole, then with blocks elided, then in chunks.
"""

from asyncio import to_thread
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from foldline.clipping import split_into_chunks
from foldline.engine.model_calls import ModelCaller, ModelResult
from foldline.errors import BadReply, InvalidSummary, SummaryUnavailable
from foldline.fold import handoff, handoff_validation
from foldline.fold.builder import create_native_fold, create_summary_fold
from foldline.fold.elision import elide_blocks
from foldline.fold.strategies import get_strategy
from foldline.model_catalog import get_context_window
from foldline.pipeline.budget import UNLIMITED_TOKENS
from foldline.pipeline.compaction import PlannedTurn
from foldline.pipeline.conversation_masker import ConversationMasker
from foldline.pipeline.cost_trigger import find_cached_end
from foldline.pipeline.layout import add_reasoning_requirement
from foldline.pipeline.summary_limit import SummaryOutputLimit
from foldline.tokens import estimate_tokens
from foldline.view.items import Item, create_item
from foldline.view.state import Fold
from foldline.wire.codec import encode_json
from foldline.wire.overflow import OverflowDetails
from foldline.wire.profiles import REJECTION_STATUSES, parse_output_limit_error
from foldline.wire.requests import ApiRequest, SummaryOptions

_INSTRUCTION_TOKENS = 260
_CHUNK_FRAME_TOKENS = 40
_MIN_CHUNK_TOKENS = 64
_MAX_CHARS_PER_TOKEN = 40
_OUTPUT_MARGIN_TOKENS = 500
_REASONING_TOKENS = 8000
_SAFE_OUTPUT_TOKENS = 4096  # every model accepts this output limit
_MAX_CUT_ATTEMPTS = 12
_ELISION_DIVISORS = (1, 2, 4)  # each pass elides blocks down to `elide_min_tokens` divided by this


class _RequestTooLargeError(Exception):
    """The summary request overflowed. The summarizer's window has been reduced."""


class _UnsupportedRequestError(InvalidSummary):
    """The model or its provider rejects this form of request, but may accept a transcript."""


class Summarizer:
    """Writes one draft. All sizes are in estimated tokens."""

    def __init__(
        self,
        turn: PlannedTurn,
        caller: ModelCaller,
        masker: ConversationMasker,
        overflow_window: int,
        failure_count: int,
    ) -> None:
        context = turn.state.context
        self._plan = turn.plan
        self._view = turn.plan.view
        if (layout := add_reasoning_requirement(turn.state, self._view.layout)) != self._view.layout:
            self._view = self._view.replace_layout(layout)
        self._history = context.history
        self._api = context.history.api
        self._caller = caller
        self._masker = masker
        self._turn_model = context.model
        self._model = turn.plan.settings.summary_model or context.model
        self._cached_end_index = find_cached_end(turn.state)
        self._source_end_index = 0  # no summary request has held an item from this index on
        expects_reasoning = "reasons_by_default" in caller.get_quirks(self._api, self._model)
        self._output_limit = SummaryOutputLimit(expects_reasoning and not turn.plan.settings.summary_max_tokens)
        self._is_streaming = context.endpoint.is_streaming(context.history)
        self._token_ratio = turn.state.budget.get_ratio(self._view.token_count)
        window = turn.state.budget.window
        if self._model != context.model:
            window = get_context_window(context.config, self._model) or UNLIMITED_TOKENS
        self.overflow_window = overflow_window  # the window that overflow errors have shown
        self._window = min(int(window / self._token_ratio), overflow_window)
        # A request that still fits does not wait for every wording of the instruction. Each failure allows one more.
        self._max_instruction_count = None if turn.exceeds_limit else failure_count + 1

    async def create_fold(self, cut_indices: list[int]) -> Fold:
        """Return a fold up to the last of `cut_indices` that fits the summary model's window."""
        if get_strategy(self._plan.settings).prefers_native and (fold := await self._compact_natively(cut_indices)):
            return fold
        cut_index, text = await self._request_handoff(cut_indices)
        handoffs = (*self._plan.get_inherited_handoffs(cut_index), text)
        return await to_thread(create_summary_fold, self._plan, cut_index, handoffs, self._source_end_index)

    async def _request_handoff(self, cut_indices: list[int]) -> tuple[int, str]:
        use_transcript = self._model != self._turn_model
        for _ in range(_MAX_CUT_ATTEMPTS):
            cut_index = self._find_fitting_cut(cut_indices, include_head=not use_transcript)
            if cut_index is None:
                break
            try:
                if not use_transcript:
                    return cut_index, await self._summarize_view(cut_index)
                texts = await to_thread(self._build_transcript, cut_index)
                return cut_index, await self._summarize_transcript(cut_index, "\n\n".join(texts))
            except _RequestTooLargeError:
                if cut_index == cut_indices[0]:
                    break
                cut_indices = [index for index in cut_indices if index < cut_index]
            except _UnsupportedRequestError:
                if use_transcript:
                    raise
                use_transcript = True
        return cut_indices[0], await self._summarize_oversized_transcript(cut_indices[0])

    async def _compact_natively(self, cut_indices: list[int]) -> Fold | None:
        cut_index = self._find_fitting_cut(cut_indices, include_head=True)
        if cut_index is None or any(item.is_compaction for item in self._history.items):
            return None
        client_request = self._caller.http_request
        fields = self._view.encode_fields(self._get_cached_prefix(cut_index))
        api_request = self._api.build_compaction_request(self._turn_model, fields, client_request.headers)
        if api_request is None:
            return None
        try:
            request = client_request.derive_request(api_request)
            result = await self._caller.send_request("summary", self._api, request, self._turn_model)
            items = self._api.parse_compaction_items(result.reply)
        except BadReply:
            return None
        native_items = tuple(encode_json(item).decode() for item in items)
        return await to_thread(create_native_fold, self._plan, cut_index, native_items) if native_items else None

    async def _summarize_view(self, cut_index: int) -> str:
        """Append the instruction to the view's prefix, so that the request reads the provider's cache."""
        api = self._api
        # Where changing the tool choice invalidates the cache, it is changed only after the model has called a tool.
        forbid_tools = not api.must_keep_tool_choice(self._history, self._caller.http_request.body)
        end_index = self._find_request_end(cut_index)
        self._source_end_index = max(self._source_end_index, end_index)
        prefix_tokens = self._plan.count_tokens_before(end_index)
        instructions = self._list_instructions(
            cut_index, is_additive=bool(self._plan.get_inherited_handoffs(cut_index))
        )
        while instructions:
            items = self._view.append_user_message(self._get_cached_prefix(end_index), instructions[0])
            build_request = partial(self._build_view_request, self._view.encode_fields(items), forbid_tools)
            result = await self._send_request(
                build_request, cut_index, prefix_tokens, api.uses_reasoning(self._history)
            )
            if result.has_tool_call and not forbid_tools:
                forbid_tools = True
            elif self._is_too_long(result, cut_index):
                del instructions[0]
            else:
                break
        return self._extract_handoff(result)

    def _build_view_request(self, fields: dict[str, bytes], forbid_tools: bool, max_tokens: int) -> ApiRequest:
        options = SummaryOptions(
            model=self._model,
            streaming=self._is_streaming,
            max_tokens=max_tokens,
            require_limit=bool(self._plan.settings.summary_max_tokens) or self._output_limit.is_raised,
            forbid_tools=forbid_tools,
        )
        return self._api.build_summary_request(self._history, fields, options)

    async def _summarize_transcript(self, cut_index: int, transcript: str, previous_handoff: str = "") -> str:
        is_additive = bool(self._plan.get_inherited_handoffs(cut_index)) and not previous_handoff
        for instruction in self._list_instructions(cut_index, is_additive):
            prompt = handoff.build_transcript_prompt(transcript, previous_handoff, instruction)
            build_request = partial(self._api.build_prompt_request, self._model, prompt)
            input_tokens = estimate_tokens(prompt) - _INSTRUCTION_TOKENS
            result = await self._send_request(build_request, cut_index, input_tokens, self._api.uses_reasoning(None))
            if not self._is_too_long(result, cut_index):
                break
        return self._extract_handoff(result)

    async def _summarize_oversized_transcript(self, cut_index: int) -> str:
        settings = self._plan.settings
        complete_texts = await to_thread(self._build_transcript, cut_index)
        texts = complete_texts
        min_block_sizes = [settings.elide_min_tokens // divisor for divisor in _ELISION_DIVISORS]
        rejected_tokens = UNLIMITED_TOKENS
        for min_block_tokens in [0, *min_block_sizes] if settings.request_elision else [0]:
            token_count = sum(map(estimate_tokens, texts))
            if min_block_tokens:
                excess_tokens = max(token_count - self._get_capacity(cut_index), token_count // 10)
                texts, saved_tokens = await to_thread(elide_blocks, texts, min_block_tokens, excess_tokens * 5 // 4)
                token_count -= saved_tokens
            if token_count <= self._get_capacity(cut_index) and token_count < rejected_tokens:
                try:
                    return await self._summarize_transcript(cut_index, "\n\n".join(texts))
                except _RequestTooLargeError:
                    rejected_tokens = token_count
        return await self._summarize_in_chunks(cut_index, "\n\n".join(complete_texts))

    async def _summarize_in_chunks(self, cut_index: int, transcript: str) -> str:
        text = ""
        while transcript:
            available_tokens = self._get_capacity(cut_index) - estimate_tokens(text) - _CHUNK_FRAME_TOKENS
            if available_tokens < _MIN_CHUNK_TOKENS:
                raise InvalidSummary(
                    f"summary model {self._model!r} has {available_tokens} input tokens available; "
                    f"a chunk needs at least {_MIN_CHUNK_TOKENS}"
                )
            chunk = split_into_chunks(transcript[: _MAX_CHARS_PER_TOKEN * available_tokens], available_tokens)[0]
            try:
                text = await self._summarize_transcript(cut_index, chunk, text)
            except _RequestTooLargeError:
                continue
            transcript = transcript[len(chunk) :]
        return text

    async def _send_request(
        self, build_request: Callable[[int], ApiRequest], cut_index: int, input_tokens: int, uses_reasoning: bool
    ) -> ModelResult:
        """Send the request that `build_request` makes for an output limit, and again if another limit could help."""
        token_count = input_tokens + _INSTRUCTION_TOKENS
        available_tokens = int((self._window - token_count) * self._token_ratio * 0.9)
        preferred_tokens = self._get_preferred_output_limit(cut_index, uses_reasoning)
        while True:
            max_tokens = self._output_limit.choose_limit(preferred_tokens, available_tokens)
            request = self._caller.http_request.derive_request(build_request(max_tokens))
            result = _parse_inline_markup(await self._caller.call_model("summary", self._api, request, self._model))
            if not self._adjust_output_limit(result, max_tokens, available_tokens):
                break
        if result.overflow is not None:
            if (result.overflow.reserved_tokens or 0) > max_tokens:
                raise _UnsupportedRequestError("the client's reasoning budget does not fit in the summary request")
            self._reduce_window(result.overflow, token_count)
            raise _RequestTooLargeError
        if result.status in (*REJECTION_STATUSES, 404):
            raise _UnsupportedRequestError(f"the summary request got status {result.status}")
        if result.status != 200:
            raise SummaryUnavailable(result.status, result.retry_headers)
        if self._api.is_error_reply(result.reply):
            raise SummaryUnavailable(BadReply.status, {})
        return result

    def _adjust_output_limit(self, result: ModelResult, max_tokens: int, available_tokens: int) -> bool:
        """Return whether `result`, the answer to a request for `max_tokens`, has changed the output limit."""
        limit = self._output_limit
        if result.overflow:
            fallback_tokens = min(available_tokens, _SAFE_OUTPUT_TOKENS)
            return limit.try_lower(max_tokens, fallback_tokens if limit.is_raised else None)
        if result.status != 200:
            return limit.try_lower(max_tokens, parse_output_limit_error(result.status, result.error_body, max_tokens))
        if self._api.get_stop_kind(result.reply) == "output_limit":
            return limit.try_raise(max_tokens, result.text)
        if limit.is_raised:
            self._caller.record_quirks(self._api, self._model, {"reasons_by_default"})
        return False

    def _reduce_window(self, overflow: OverflowDetails, rejected_tokens: int) -> None:
        """Whatever figures the error states, the next request must be smaller than `rejected_tokens`."""
        if overflow.window_tokens and overflow.input_tokens:
            self._token_ratio = overflow.input_tokens / rejected_tokens
            self._window = min(int(overflow.window_tokens / self._token_ratio), rejected_tokens)
        elif overflow.window_tokens:
            self._window = min(self._window, int(overflow.window_tokens / self._token_ratio), rejected_tokens)
        else:
            self._window = min(self._window, rejected_tokens * 3 // 4)
        self.overflow_window = self._window

    def _get_capacity(self, cut_index: int) -> int:
        """Return the history tokens that fit beside the instruction and the handoff."""
        output_tokens = min(2 * self._plan.get_handoff_budget(cut_index), self._window // 4)
        return self._window - _INSTRUCTION_TOKENS - output_tokens

    def _find_fitting_cut(self, cut_indices: list[int], include_head: bool) -> int | None:
        omitted_tokens = 0 if include_head else self._plan.count_tokens_before(self._plan.start_index)
        for cut_index in reversed(cut_indices):
            if self._plan.count_tokens_before(cut_index) - omitted_tokens <= self._get_capacity(cut_index):
                return cut_index
        return None

    def _find_request_end(self, cut_index: int) -> int:
        """Where entries exist only at breakpoints, the previous turn's is the one that is certainly live."""
        end_index = self._cached_end_index or 0
        has_breakpoints = self._api.prompt_cache.get_breakpoint_ttl(self._caller.http_request.body) is not None
        if not has_breakpoints or end_index <= cut_index or end_index not in self._plan.protection.unit_boundaries:
            return cut_index
        return end_index if self._plan.count_tokens_before(end_index) <= self._get_capacity(cut_index) else cut_index

    def _get_cached_prefix(self, end_index: int) -> list[Item]:
        """Return the view's items before `end_index`, with a cache marker, if needed, on the last cached one."""
        items = self._view.get_items_before(end_index)
        cached_count = len(self._view.get_items_before(min(self._cached_end_index or end_index, end_index)))
        raw_items = [item.raw for item in items[:cached_count]]
        if marked_item := self._api.mark_cache_prefix(self._caller.http_request.body, raw_items):
            items[cached_count - 1] = create_item(self._api, marked_item)
        return items

    def _list_instructions(self, cut_index: int, is_additive: bool) -> list[str]:
        """Return instructions that ask for successively shorter handoffs."""
        instructions = handoff.build_instructions(self._plan.get_handoff_budget(cut_index), is_additive)
        return instructions[: self._max_instruction_count]

    def _get_preferred_output_limit(self, cut_index: int, uses_reasoning: bool) -> int:
        """Return an output limit that the model is known to accept, in the provider's tokens."""
        needed_tokens = 2 * self._plan.get_handoff_budget(cut_index) + _OUTPUT_MARGIN_TOKENS
        if uses_reasoning:
            needed_tokens += _REASONING_TOKENS
        accepted_tokens = max([_SAFE_OUTPUT_TOKENS, *self._api.list_output_limits(self._history)])
        return self._plan.settings.summary_max_tokens or min(needed_tokens, accepted_tokens)

    def _build_transcript(self, cut_index: int) -> list[str]:
        """Run this in a thread: the text is masked again, since it may go to a provider that has not received it."""
        head_count = len(self._view.get_items_before(self._plan.start_index))
        items = self._view.get_items_before(cut_index)[head_count:]
        texts = handoff.format_transcript(part for item in items for part in self._api.parse_parts(item.decode()))
        return [self._masker.mask_text(text) for text in texts]

    def _is_too_long(self, result: ModelResult, cut_index: int) -> bool:
        """Return whether the handoff hit the output limit, or would leave the view no smaller."""
        if result.has_tool_call:
            return False
        plan = self._plan
        replaced_tokens = plan.count_removable_tokens(cut_index)
        if plan.previous_fold and not plan.get_inherited_handoffs(cut_index):
            replaced_tokens += sum(map(estimate_tokens, plan.previous_fold.handoffs))
        max_tokens = max(replaced_tokens - handoff.FRAME_TOKENS, plan.get_handoff_budget(cut_index))
        return self._api.get_stop_kind(result.reply) == "output_limit" or estimate_tokens(result.text) > max_tokens

    def _extract_handoff(self, result: ModelResult) -> str:
        if result.has_tool_call:
            raise _UnsupportedRequestError("the summary model called a tool")
        stop_kind = self._api.get_stop_kind(result.reply)
        if stop_kind == "output_limit":
            raise InvalidSummary("the summary was cut off")
        if not result.text:
            raise InvalidSummary("the summary was empty, or only reasoning")
        is_complete = stop_kind == "complete" or (
            stop_kind == "unstated" and handoff_validation.has_handoff_heading(result.text)
        )
        if not is_complete:
            raise InvalidSummary("the summary did not end with a normal finish reason")
        if handoff_validation.is_error_text(result.text):
            raise InvalidSummary("the summary was an error message")
        return result.text


def _parse_inline_markup(result: ModelResult) -> ModelResult:
    """Return `result` as a server that parses the model's reasoning and tool calls would have reported it."""
    text = handoff_validation.remove_inline_reasoning(result.text)
    has_tool_call = result.has_tool_call or handoff_validation.is_textual_tool_call(text)
    return replace(result, text=text, has_tool_call=has_tool_call)
