"""Conversations that are determined by their number, and the check that the record holds them.

Each has secrets, tool rounds and blocked prompts, and is long enough to be folded.
"""

import json
import re
from contextlib import closing, suppress
from typing import NamedTuple

import aiohttp

from foldline.store import Store, queries
from tests import kit

TURNS_PER_CONVERSATION = 16
REFUSAL = "Not that."
GATEWAY_CONFIG = {
    "shields": [{"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+", "refusal": REFUSAL}],
    "fold": {"budget": 2500, "buffer_turns": 1},
}
PROMPT_PATTERN = re.compile(r"Step (\d+)/(\d+): use (\w+)")  # conversation number, turn index, secret or placeholder
COMPLETE_REPLY_PATTERN = re.compile(rb'"finish_reason": ?"|"type": ?"(message_stop|response\.completed)"')

_PADDING_TEXT = kit.generate_text(150)
_TURNS_PER_SECRET = 4
_READ_TIMEOUT_SECONDS = 300


class CompletedTurn(NamedTuple):
    conversation_id: str
    item_count: int  # in the request, without the system prompt
    reply_text: str


class FailedTurn(NamedTuple):
    status: int  # 0 if no response arrived
    body: str


def create_http_session():
    timeout = aiohttp.ClientTimeout(sock_read=_READ_TIMEOUT_SECONDS)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


def _calls_tool(turn_index):
    return turn_index % 3 == 1


def build_model_reply(conversation_number, turn_index, secret):
    calls = [("read", {"path": f"part_{turn_index}.py"})] if _calls_tool(turn_index) else []
    return kit.Reply(f"Answer {conversation_number}/{turn_index}: {secret}.\n{_PADDING_TEXT}", calls)


def _extract_stream_text(body):
    texts = []
    for payload in re.findall(rb"data: (\{.*\})\n", body):
        event = json.loads(payload)
        for container in event.get("choices", [event]):
            delta = container.get("delta", "")
            texts.append(delta if isinstance(delta, str) else delta.get("content") or delta.get("text", ""))
    return "".join(texts)


class ScriptedConversation:
    """A client. `number` selects its API, whether it streams and whether it sends a session header."""

    def __init__(self, number, always_streams=False):
        self.number = number
        self.api = kit.API_NAMES[number % len(kit.API_NAMES)]
        self.is_streamed = always_streams or number % 4 > 0
        self.history = []
        self.completed_turns = []
        self._headers = {"content-type": "application/json"}
        if number % 5 < 2:
            self._headers["x-session-id"] = str(number)

    @property
    def is_finished(self):
        return len(self.completed_turns) >= TURNS_PER_CONVERSATION

    async def send_next_turn(self, session, origin, on_first_chunk=None):
        """Return None if the turn completed, else a `FailedTurn`. The next call then sends the same turn again."""
        turn_index = len(self.completed_turns)
        secret = kit.generate_secret(seed=f"{self.number} {turn_index // _TURNS_PER_SECRET}")
        is_blocked = turn_index % 6 == 3
        details = f"ZEBRA-{turn_index}" if is_blocked else _PADDING_TEXT
        text = f"Step {self.number}/{turn_index}: use {secret}\n{details}"
        if _calls_tool(turn_index - 1):
            item = kit.build_tool_result(self.api, text, f"call_{turn_index - 1}")
        else:
            item = kit.build_user_message(self.api, text)
        request = kit.build_body(self.api, [*self.history, item], kit.SYSTEM_PROMPT, stream=self.is_streamed)

        url = origin + kit.API_PATHS[self.api]
        status = 0
        body = b""
        has_reached_eof = False
        with suppress(aiohttp.ClientError, ConnectionError):
            async with session.post(url, data=json.dumps(request), headers=self._headers) as response:
                status = response.status
                async for chunk in response.content.iter_any():
                    if on_first_chunk and not body:
                        on_first_chunk()
                    body += chunk
                has_reached_eof = True
        is_complete = COMPLETE_REPLY_PATTERN.search(body) if self.is_streamed else has_reached_eof
        if status != 200 or not is_complete:
            return FailedTurn(status, body.decode())

        expected = kit.Reply(REFUSAL) if is_blocked else build_model_reply(self.number, turn_index, secret)
        reply_text = _extract_stream_text(body) if self.is_streamed else kit.extract_text(json.loads(body))
        assert expected.text in reply_text, body
        self.history.append(item)
        conversation_id = response.headers["x-foldline-conversation"]
        self.completed_turns.append(CompletedTurn(conversation_id, len(self.history), expected.text))
        calls = [kit.build_tool_call(self.api, *call, f"call_{turn_index}") for call in expected.calls]
        self.history += calls or [kit.build_assistant_message(self.api, expected.text)]
        return None


def verify_record(database_url, conversations):
    """Assert that the record has every completed turn of `conversations` with its reply. Return the counts."""
    counts = {"turns": 0, "blocks": 0, "folds": 0}
    with closing(Store(database_url)) as store:
        tenant = store.get_tenant()
        for conversation in conversations:
            recorded_turns = {}
            for conversation_id in {turn.conversation_id for turn in conversation.completed_turns}:
                turns = queries.list_turns(tenant, conversation_id)
                counts["folds"] += sum("fold" in turn.event for turn in turns)
                for turn in turns:
                    if turn.status in ("completed", "blocked"):
                        items, reply_text = _load_turn_content(tenant, turn.id)
                        recorded_turns[conversation_id, len(items)] = (items, reply_text)

            for turn in conversation.completed_turns:
                key = (turn.conversation_id, turn.item_count)
                label = f"conversation {conversation.number}, turn with {turn.item_count} items"
                assert key in recorded_turns, f"{label}: not in the record"
                items, reply_text = recorded_turns[key]
                assert turn.reply_text in reply_text, f"{label}: the recorded reply differs"
                assert kit.is_prefix({"input": items}, {"input": conversation.history}), f"{label}: the items differ"
                counts["turns"] += 1
                if turn.reply_text == REFUSAL:
                    counts["blocks"] += 1
    return counts


def _load_turn_content(tenant, turn_id):
    view, reply_items = queries.load_turn(tenant, turn_id)
    items = [item.decode() for item in view.history.items[view.history.body_start :]]
    return items, kit.extract_text([item.decode() for item in reply_items])
