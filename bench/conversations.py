"""Conversations of real text that grow by one tool round per request."""

import itertools
import json
import random
import sysconfig
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.json import encode

from bench import payloads
from bench.corpus import read_text_files
from bench.endpoints import CORE_ENDPOINTS, MESSAGES, Endpoint
from foldline.tokens import estimate_tokens
from tests.kit import generate_secret

_CONVERSATION_NUMBERS = itertools.count()
_ROUNDS_PER_PLANTED_VALUE = 8
_MODEL_OUTPUT_TOKENS = 35  # the model's share of a round
_MIN_SAMPLE_CHARACTERS = 100_000
_MAX_LINE_CHARACTERS = 1000


class RequestStyle(NamedTuple):
    endpoint: Endpoint
    is_streamed: bool = False
    marks_cache: bool = False  # Like Claude Code: sends a session header, and moves a cache marker to the newest block.

    @property
    def api(self):
        return self.endpoint.api

    @property
    def name(self):
        return self.endpoint.name + self.is_streamed * ", streamed" + self.marks_cache * ", moving `cache_control`"

    @property
    def path(self):
        return (self.is_streamed and self.endpoint.stream_path) or self.endpoint.path


UNSTREAMED_STYLES = [RequestStyle(endpoint) for endpoint in CORE_ENDPOINTS]
STREAMED_STYLES = [RequestStyle(endpoint, is_streamed=True) for endpoint in CORE_ENDPOINTS]
CHAT_STYLE = UNSTREAMED_STYLES[0]
STREAMED_CHAT_STYLE, STREAMED_RESPONSES_STYLE, _ = STREAMED_STYLES
CLAUDE_CODE_STYLE = RequestStyle(MESSAGES, is_streamed=True, marks_cache=True)
ALL_STYLES = [*UNSTREAMED_STYLES, *STREAMED_STYLES, CLAUDE_CODE_STYLE]
REPRESENTATIVE_STYLES = [CHAT_STYLE, STREAMED_RESPONSES_STYLE, CLAUDE_CODE_STYLE]  # one for each API


class TextSample(NamedTuple):
    text: str
    characters_per_token: float


@cache
def load_corpus():
    """Return a `TextSample` each of the source code, logs and JSON on this machine, by kind."""
    library_paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    listing = [
        {"path": path.name, "size": path.stat().st_size, "modified": path.stat().st_mtime} for path in library_paths
    ]
    texts = {
        "source": "".join(path.read_text("utf-8", "replace") for path in library_paths),
        "logs": "".join(read_text_files("/var/log", "dpkg.log") or read_text_files("/var/log", "*.log")),
        "JSON": json.dumps(listing * 20, indent=2),
    }
    return {
        kind: TextSample(text, len(text) / estimate_tokens(text))
        for kind, text in texts.items()
        if len(text) > _MIN_SAMPLE_CHARACTERS
    }


class Conversation:
    """A history of about `token_count` tokens. No two conversations share an item, so each starts uncached."""

    def __init__(self, style, token_count=0, tokens_per_round=420, task="Find out why the build fails.", tools=()):
        self.style = style
        self.name = f"c{next(_CONVERSATION_NUMBERS)}"
        self.round_count = 0
        self.planted_values = []
        self.headers = {"x-claude-code-session-id": f"session-{self.name}"} if style.marks_cache else {}
        self._tokens_per_round = tokens_per_round
        self._random = random.Random(self.name)

        # Items are encoded once, so that building a body costs the client only one join.
        leading_fields = {}
        other_fields = payloads.build_request_fields(style.api, style.is_streamed, style.marks_cache, tools)
        if not style.endpoint.stream_path:
            leading_fields["model"] = payloads.MODELS[style.api]
            other_fields["stream"] = style.is_streamed
        if style.endpoint.anthropic_version:
            leading_fields["anthropic_version"] = style.endpoint.anthropic_version
            if style.endpoint.upstream == "vertex":  # Its SDK sends the field in addition to the path.
                other_fields["stream"] = style.is_streamed
        self._body_prefix = encode(leading_fields | {payloads.ITEMS_FIELDS[style.api]: []}).removesuffix(b"]}")
        self._body_suffix = b"]," + encode(other_fields).removeprefix(b"{")
        prompt = f"{task} {payloads.format_step_marker(self._step)}"
        self._items = [encode(item) for item in payloads.build_initial_items(style.api, prompt)]
        self._last_item = self._items[-1]  # with the cache marker, if the style has one
        for _ in range(token_count // tokens_per_round):
            self.add_round()

    @property
    def _step(self):
        return f"{self.name}r{self.round_count}"

    def add_round(self):
        """Append the mock upstream's reply to the current step, and a tool result."""
        api = self.style.api
        step = self._step
        text = self._sample_text()
        if self.round_count % _ROUNDS_PER_PLANTED_VALUE == 0:
            text = f"{self._plant_value()}\n{text}"
        self.round_count += 1
        text += f"\n{payloads.format_step_marker(self._step)}"
        self._items += map(encode, payloads.build_output_items(api, step))
        self._items.append(encode(payloads.build_tool_result(api, step, text)))
        self._last_item = encode(payloads.build_tool_result(api, step, text, self.style.marks_cache))

    def encode_body(self):
        parts = [*self._items[:-1], self._last_item + self._body_suffix]
        parts[0] = self._body_prefix + parts[0]
        return b",".join(parts)

    def _sample_text(self):
        corpus = load_corpus()
        sample = corpus[self._random.choice(["source", *corpus])]  # Source code has twice the weight of other kinds.
        length = int((self._tokens_per_round - _MODEL_OUTPUT_TOKENS) * sample.characters_per_token)
        offset = self._random.randrange(len(sample.text) - length - _MAX_LINE_CHARACTERS)
        line_start = sample.text.find("\n", offset) + 1
        return sample.text[line_start : line_start + length]

    def _plant_value(self):
        """Add a made-up token, address or password to `planted_values`, and return a line that contains it."""
        random_hex = f"{self._random.getrandbits(64):x}"
        choices = [
            ("remote: {}", generate_secret("github", self._step)),
            ("Author: <{}>", f"dev.{random_hex}@harbourworks.io"),
            ('password = "{}"', f"Kq7{random_hex}"),
        ]
        template, value = choices[len(self.planted_values) % len(choices)]
        self.planted_values.append(value.encode())
        return template.format(value)
