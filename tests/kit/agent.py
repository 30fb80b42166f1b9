"""Clients: an agent that uses the official SDKs, and a function that posts raw JSON."""

import copy
import json
from functools import cache

import httpx2

from .apis.base import API_KEY
from .apis.registry import API_PATHS, get_api, get_path_api
from .builders import DEFAULT_MODEL, DEFAULT_TOOLS, SYSTEM_PROMPT, build_body, flatten_items

_TIMEOUT_SECONDS = 120


@cache
def get_http_client():
    # All requests go to loopback, so proxy settings and the slow loading of CA certificates are skipped.
    limits = httpx2.Limits(max_keepalive_connections=0)
    return httpx2.Client(trust_env=False, verify=False, timeout=_TIMEOUT_SECONDS, limits=limits)


def post_json(origin, api_or_path, body, headers=None):
    """Post `body` with the API's required headers, and return the httpx2 response."""
    path = API_PATHS.get(api_or_path, api_or_path)
    request_headers = {"content-type": "application/json", **get_path_api(path).required_headers}
    request_headers |= {name.lower(): value for name, value in (headers or {}).items()}
    return get_http_client().post(origin + path, content=json.dumps(body), headers=request_headers)


class Agent:
    """A client that keeps a native `history` and resends it on every turn.

    The `send_*` methods return an `AgentResponse`. On failure they raise the SDK's error and leave the new input in
    `history`, so `send_history` retries the turn.

    `thinking` is None, "manual" or "adaptive". `cache_markers` puts a cache marker on the newest block, in APIs that
    have them. `extra_fields` are added to each request body.
    """

    def __init__(
        self,
        api,
        base_url,
        model=DEFAULT_MODEL,
        stream=False,
        system=SYSTEM_PROMPT,
        tools=DEFAULT_TOOLS,
        thinking=None,
        headers=None,
        http_client=None,
        cache_markers=False,
        **extra_fields,
    ):
        self.api = api
        self.model = model
        self.stream = stream
        self.system = system
        self.tools = tools
        self.thinking = thinking
        self.headers = dict(headers or {})
        self.cache_markers = cache_markers
        self.extra_fields = extra_fields
        self.history = []
        self._api = get_api(api)
        self.client = self._api.create_client(
            base_url=base_url + self._api.base_url_suffix,
            api_key=API_KEY,
            max_retries=0,
            timeout=_TIMEOUT_SECONDS,
            http_client=http_client or get_http_client(),
        )

    @property
    def pending_calls(self):
        """The tool calls at the end of `history` that have no result yet."""
        calls = []
        for item in reversed(self.history):
            if not self._api.is_model_output(item):
                break
            calls = self._api.parse_tool_calls(item) + calls
        return calls

    def set_base_url(self, origin):
        self.client = self.client.with_options(base_url=origin + self._api.base_url_suffix)

    def append_items(self, items):
        """Append a user message, given as a string, or native items. Return this agent."""
        self.history += flatten_items(self.api, items)
        return self

    def remove_last_items(self, item_count):
        """Rewind `history` by `item_count` items. Return this agent."""
        del self.history[max(0, len(self.history) - item_count) :]
        return self

    def fork_conversation(self):
        """Return an agent with an independent copy of the history."""
        fork = copy.copy(self)
        fork.history = copy.deepcopy(self.history)
        fork.headers = copy.deepcopy(self.headers)
        fork.extra_fields = copy.deepcopy(self.extra_fields)
        return fork

    def build_request_body(self):
        """Return the body that `send_history` would send."""
        items = self._api.add_cache_marker(self.history) if self.cache_markers else self.history
        fields = self._api.build_agent_fields(self.thinking) | self.extra_fields
        return build_body(self.api, items, self.system, self.tools, self.model, **fields)

    def count_tokens(self):
        """Return the input token count of the next request, from the API's count endpoint."""
        return self._api.request_token_count(self.client, self.build_request_body(), self.headers)

    def send_message(self, content):
        return self.append_items(content).send_history()

    def send_tool_results(self, *outputs):
        """Answer `pending_calls` with `outputs`, in order."""
        results = [
            self._api.build_result_for_call(self.history, call, output)
            for call, output in zip(self.pending_calls, outputs, strict=True)
        ]
        return self.send_message(self._api.merge_parallel_items(results))

    def send_history(self):
        # The SDKs' typed parameters are slow on a long history and reject unknown fields, so use `extra_body`.
        options = {"model": self.model, "extra_body": self.build_request_body(), "extra_headers": self.headers}
        response = self._api.send_request(self.client, options, self.stream)
        self.history += response.items
        return response
