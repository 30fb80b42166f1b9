"""Sends recorded client requests and real transcripts through a gateway to the strict provider."""

from typing import NamedTuple

import pytest

from foldline.hosts.transcripts import read_recordings
from foldline.store import queries
from tests.kit import API_PATHS, generate_text, get_items, is_prefix, load_recorded_sequences, post_json

# For each host, the headers that carry the fields of `SessionKey`.
SESSION_HEADERS = {
    "claude-code": ("x-claude-code-session-id", "x-claude-code-agent-id", None),
    "codex": ("thread-id", None, "x-codex-parent-thread-id"),
    "opencode": ("x-session-id", None, "x-parent-session-id"),
}
TRANSCRIPT_FILES = [
    "claude-code/long-1.jsonl",
    "claude-code/long-2.jsonl",
    "claude-code/long-3.jsonl",
    "claude-code/short.jsonl",
    "codex/short.jsonl",
    "chat/airline.jsonl",
    "chat/swe-agent.json",
]
INITIAL_TURN_COUNT = 100  # of each conversation; the folding benchmark replays the long ones in full
RECORDING_STRIDE = 4  # of a file with many conversations, only every fourth is replayed
TOOL_RESULT_PADDING = generate_text(1500)


class SessionKey(NamedTuple):
    session_id: str
    agent_id: str = ""
    parent_session_id: str = ""


class PrefixCheckingClient:
    """Asserts that each view extends the view of the latest earlier request whose history is a prefix of its own."""

    def __init__(self, gateway, provider):
        provider.accept_foreign_signatures = True
        provider.window = 1_000_000
        self._gateway = gateway
        self._provider = provider
        self.reset_sequence()

    def reset_sequence(self):
        self.comparison_count = 0
        self._bodies_and_views = []
        self._provider.clear_requests()

    def send_request(self, path, body, headers=None):
        """Return the turn's report, or None for a token count request."""
        request_count = len(self._provider.requests)
        response = post_json(self._gateway.url, path, body, headers)
        assert not [request.rejection_reason for request in self._provider.rejected]
        assert response.status_code == 200, response.text
        if "count_tokens" in path:
            return None
        report = next(report for report in reversed(self._gateway.reports) if report.purpose == "turn")
        assert report.status == "completed"
        assert report.event in ("", "fold")

        # A prefetched compaction may arrive at any time, so one counts only if the client's request gave no turn.
        requests = [request for request in self._provider.requests[request_count:] if path.startswith(request.path)]
        turns = [request for request in requests if request.kind == "turn"]
        view = (turns or [request for request in requests if request.kind == "compaction"])[-1]
        earlier_view = self._find_earlier_view(body)
        if earlier_view and not report.event:
            request_number = len(self._bodies_and_views) + 1
            assert is_prefix(earlier_view, view), f"request {request_number} changed the view's prefix without an event"
            self.comparison_count += 1
        self._bodies_and_views.append((body, view))
        return report

    def _find_earlier_view(self, body):
        for earlier_body, view in reversed(self._bodies_and_views):
            if is_prefix(earlier_body, body):
                return view
        return None


def pad_tool_results(value):
    """Lengthen each tool result in `value`. The recorded ones have only a few words, so a fold would save nothing."""
    if isinstance(value, list):
        return [pad_tool_results(element) for element in value]
    if not isinstance(value, dict):
        return value
    padded = {key: pad_tool_results(member) for key, member in value.items()}
    item_type = str(value.get("type") or value.get("role"))
    if item_type in ("tool", "tool_result") or item_type.endswith("_call_output"):
        for key in ("content", "output"):
            if isinstance(padded.get(key), str):
                padded[key] += TOOL_RESULT_PADDING
    return padded


def get_session_key(host, headers):
    lowercase_headers = {name.lower(): value for name, value in headers.items()}
    return SessionKey(*(lowercase_headers.get(name, "") for name in SESSION_HEADERS[host]))


def count_folds(gateway):
    return sum("fold" in report.event for report in gateway.reports)


def assert_families_match_sessions(gateway, conversation_ids_by_session):
    summaries = queries.list_conversations(gateway.store.get_tenant())
    conversations = {summary.conversation.id: summary.conversation for summary in summaries}
    assert sorted(conversations) == sorted(conversation_ids_by_session.values())
    assert any(key.agent_id or key.parent_session_id for key in conversation_ids_by_session)
    for key, conversation_id in conversation_ids_by_session.items():
        conversation = conversations[conversation_id]
        root = conversations[conversation_ids_by_session[SessionKey(key.parent_session_id or key.session_id)]]
        is_subagent = key.agent_id or key.parent_session_id
        assert conversation.family_id == root.family_id
        assert conversation.parent_id == (root.id if is_subagent else None)
    family_ids = {conversation.family_id for conversation in conversations.values()}
    assert len(family_ids) == sum(not conversation.parent_id for conversation in conversations.values())


def select_request_indices(bodies):
    """Return the initial turns, the last request, and the requests before and after each of the host's compactions."""
    last_index = len(bodies) - 1
    indices = {*range(min(INITIAL_TURN_COUNT, len(bodies))), last_index}
    for index in range(last_index):
        if len(get_items(bodies[index + 1])) < len(get_items(bodies[index])):
            indices.update((index, index + 1))
    return sorted(indices)


@pytest.mark.parametrize("host", SESSION_HEADERS)
@pytest.mark.parametrize("method", [None, "summary", "native_first", "digest"])
def test_recorded_clients_get_stable_views(start_gateway, provider, data_directory, host, method):
    gateway = start_gateway(fold={"method": method, "budget": 1500} if method else {})
    client = PrefixCheckingClient(gateway, provider)
    comparison_count = 0
    conversation_ids_by_session = {}
    for sequence_name, requests in load_recorded_sequences(data_directory):
        if not sequence_name.startswith(f"{host}/"):
            continue
        for path, headers, body in requests:
            if report := client.send_request(path, pad_tool_results(body) if method else body, headers):
                expected_id = conversation_ids_by_session.setdefault(
                    get_session_key(host, headers), report.conversation
                )
                assert report.conversation == expected_id, sequence_name
        comparison_count += client.comparison_count
        client.reset_sequence()
    assert comparison_count >= 5
    assert bool(count_folds(gateway)) == bool(method)
    assert_families_match_sessions(gateway, conversation_ids_by_session)


@pytest.mark.parametrize("file_name", TRANSCRIPT_FILES)
@pytest.mark.parametrize("fold_settings", [{}, {"budget": 2500}], ids=["default", "folding"])
def test_transcripts_get_stable_views(start_gateway, provider, data_directory, file_name, fold_settings):
    gateway = start_gateway(fold=fold_settings)
    client = PrefixCheckingClient(gateway, provider)
    for recording in read_recordings(data_directory / "transcripts" / file_name)[::RECORDING_STRIDE]:
        bodies = [body for body, _ in recording.iter_requests()]
        for index in select_request_indices(bodies):
            client.send_request(API_PATHS[recording.api_name], bodies[index])
        assert client.comparison_count
        client.reset_sequence()
    if fold_settings:
        assert count_folds(gateway)
