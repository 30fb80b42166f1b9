"""An in-process `Upstream` that returns recorded replies, so that a replay cannot reach the network."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from foldline.config import ProviderName
from foldline.engine import HttpRequest, HttpResponse
from foldline.errors import Unavailable
from foldline.replay.meters import RequestMeter
from foldline.replay.script import Script, ScriptTurn, generate_filler
from foldline.replay.simulated_cache import Prompt
from foldline.tokens import estimate_tokens
from foldline.view.history import History
from foldline.wire.codec import Json
from foldline.wire.usage import Usage

type SummaryFunction = Callable[[str], str]  # takes the message that requests a handoff, and returns the handoff

_WORD_LIMIT = re.compile(r"at most (\d+) words")
_TOKENS_PER_WORD = 1.8  # as the request for a handoff assumes
_MIN_HANDOFF_TOKENS = 20


def simulate_summary(request_text: str) -> str:
    """Return a handoff of the requested length that names nothing, so that it keeps no identifier."""
    word_limit = int([0, *_WORD_LIMIT.findall(request_text)][-1])
    return "## Goal\n" + generate_filler(max(word_limit * _TOKENS_PER_WORD, _MIN_HANDOFF_TOKENS))


class PlaybackUpstream:
    """Answers with the reply of the turn given to `start_turn`, and reports the usage that `meter` measures."""

    def __init__(
        self,
        script: Script,
        parse_body: Callable[[bytes], History],
        get_time: Callable[[], float],
        meter: RequestMeter,
        summarize: SummaryFunction,
    ) -> None:
        self.sent_turn: tuple[History, Usage] | None = None  # None until the engine has sent the current turn
        self._script = script
        self._api = script.api
        self._parse_body = parse_body
        self._get_time = get_time
        self._meter = meter
        self._summarize = summarize
        self._turn = script.turns[0]

    def start_turn(self, turn: ScriptTurn) -> None:
        self._turn = turn
        self.sent_turn = None

    @asynccontextmanager
    async def send_request(
        self, request: HttpRequest, provider: ProviderName, model: str
    ) -> AsyncIterator[HttpResponse]:
        view = self._parse_body(request.body)
        output_items, output_tokens = self._build_output(request, view, model)
        prompt = Prompt(model, view.items[: view.body_start], view.items[view.body_start :])
        usage = self._meter.record_request(prompt, self._get_time(), output_tokens)
        if request.purpose == "turn":
            self.sent_turn = (view, usage)
        yield HttpResponse.from_json(self._api.build_recorded_reply(model, output_items, usage))

    def get_origin(self, request: HttpRequest, provider: ProviderName, model: str) -> str:
        return "replay"

    def post_to_service(
        self, url: str, headers: dict[str, str], body: bytes
    ) -> AbstractAsyncContextManager[HttpResponse]:
        raise Unavailable("a replay is offline and cannot call a remote service")

    def _build_output(self, request: HttpRequest, view: History, model: str) -> tuple[list[Json], int]:
        """Return the reply's items and its output tokens."""
        if request.purpose == "turn":
            return self._turn.reply_items, self._script.count_output_tokens(self._turn)
        if request.purpose == "refresh":
            return [], 1
        text = self._summarize(self._api.parse_parts(view.items[-1].decode())[-1].text)
        output_items = self._api.get_output_items(self._api.build_text_reply(model, text))
        return output_items, round(estimate_tokens(text) * self._script.token_ratio)
