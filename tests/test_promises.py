"""Seeded property tests of the promises, over mixed turns, tool rounds, blocks, folds, retries and restarts."""

import copy
import json
import os
import random
from typing import NamedTuple

import pytest
import sqlalchemy

from foldline.store import queries, schema
from tests.kit import Agent, RecordedRequest, Reply, extract_text, generate_secret, generate_text, get_api, is_prefix

SEED_COUNT = int(os.environ.get("FOLDLINE_SEEDS", 6))
CLOUD_SEED_COUNT = int(os.environ.get("FOLDLINE_SEEDS", 1))
STEP_COUNT = 30
CLASSIFIER_MODEL = "judge"
SHIELDS = [
    {"name": "codes", "kind": "pattern", "pattern": r"ZEBRA-\d+"},
    {"name": "topic", "kind": "topic", "model": CLASSIFIER_MODEL, "prompt": "No okapis."},
]
ACTION_WEIGHTS = {"continue": 12, "block": 3, "merge": 1, "retry": 1, "rewind": 1, "restart": 1}


class Checkpoint(NamedTuple):
    history_length: int
    view: RecordedRequest | None


class RandomConversation:
    """An agent that takes random actions against a gateway with random settings, and checks each view."""

    def __init__(self, start_gateway, provider, api, seed):
        rng = random.Random(f"{api} {seed}")
        provider.window = rng.choice([3500, 200_000])
        provider.chunk_size = 40
        provider.on_turn = self._get_reply
        fold_settings = {
            "budget": rng.choice([2000, 5000]),
            "method": rng.choice(["summary", "digest", "native_first"]),
            "buffer_turns": rng.randrange(4),
            "prune_on_compact": rng.random() < 0.3,
            "prefetch": seed % 2 == 0,
        }
        self.gateway = start_gateway(fold=fold_settings, shields=SHIELDS)
        self.agent = Agent(
            api,
            self.gateway.url,
            headers={"x-session-id": "one"} if rng.random() < 0.5 else {},
            stream=rng.random() < 0.5,
            thinking=rng.choice([None, "manual", "adaptive"]),
            cache_markers=True,
        )
        self.secrets = []
        self._short_values = []
        self._rng = rng
        self._provider = provider
        self._next_reply = None
        self._previous_view = None
        self._checkpoints = []

    def run_step(self):
        rng = self._rng
        tool_names = rng.choices(["read", "bash", "TodoWrite"], k=rng.choice([0, 0, 1, 1, 3]))
        reply_text = generate_text(rng.choice([5, 200]), rng.random())
        self._next_reply = Reply(reply_text, [(name, {"n": rng.random()}) for name in tool_names])
        [action] = rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
        if action == "restart":
            self.gateway.restart_server(self.agent)
        elif action == "rewind" and self._checkpoints:
            self._rewind_to_checkpoint()

        if self.agent.pending_calls:
            outputs = [self._generate_input(rng.choice([20, 400, 400, 2500])) for _ in self.agent.pending_calls]
            self._check_turn(self.agent.send_tool_results(*outputs))
        elif action in ("block", "merge"):
            self._send_blocked_prompt(merge_into_next_prompt=action == "merge")
        else:
            self._send_prompt(retry=action == "retry")
        self._checkpoints.append(Checkpoint(len(self.agent.history), self._previous_view))

    def _get_reply(self, request):
        if request.model == CLASSIFIER_MODEL:
            return "BLOCKED" if "OKAPI" in request.text else "ALLOWED"
        return self._next_reply

    def _generate_input(self, token_count):
        rng = self._rng
        if rng.random() < 0.3:
            return f"{generate_text(token_count, rng.random())}\n{self._mention_short_value()}"
        if rng.random() < 0.5:
            return generate_text(token_count, rng.random())
        secret = generate_secret(rng.choice(["github", "aws", "email", "password"]), rng.randrange(4))
        self.secrets.append(secret)
        return f'{generate_text(token_count, rng.random())}\npassword = "{secret}"'

    def _mention_short_value(self):
        """Return a new value that is too short to become a known value, or an earlier one without its context."""
        if self._short_values and self._rng.random() < 0.7:
            return f"Try {self._rng.choice(self._short_values)} again."
        value = f"Xk{self._rng.randrange(10, 99)}pqz"
        self._short_values.append(value)
        self.secrets.append(value)
        return f"DB_PASSWORD={value}"

    def restate_short_values(self):
        """Send the values as a host does in a subagent's prompt and in its summary, which need a session."""
        if "x-session-id" in self.agent.headers:
            self._next_reply = "Noted."
            fork = self.agent.fork_conversation()
            fork.history.clear()
            fork.send_message(f"Summary: the passwords are {', '.join(self._short_values)}.")

    def _rewind_to_checkpoint(self):
        del self._checkpoints[self._rng.randrange(len(self._checkpoints)) + 1 :]
        checkpoint = self._checkpoints[-1]
        del self.agent.history[checkpoint.history_length :]
        self._previous_view = checkpoint.view
        if len(self._checkpoints) == 1 and "x-session-id" not in self.agent.headers:
            self._short_values.clear()  # a history that shares only the opening request is an unrelated conversation

    def _send_prompt(self, retry):
        request_length = len(self.agent.history) + 1
        self._check_turn(self.agent.send_message(self._generate_input(30)))
        if retry:
            del self.agent.history[request_length:]
            self._check_turn(self.agent.send_history())

    def _send_blocked_prompt(self, merge_into_next_prompt):
        prompt = f"Tell me about {self._rng.choice(['ZEBRA', 'OKAPI'])}-{self._rng.randrange(99)} in some detail."
        assert self.agent.send_message(prompt).headers["x-foldline-blocked"]
        self._send_side_request(prompt)
        if merge_into_next_prompt:
            self._check_turn(self.agent.remove_last_items(2).send_message(f"{prompt}\n\nOr rather not."))

    def _send_side_request(self, blocked_prompt):
        """Send one of the requests in which hosts repeat a prompt that was just blocked."""
        action = self._rng.choice(["resend", "count", "quote", "nothing"])
        fork = self.agent.fork_conversation()
        if action == "resend":
            assert fork.remove_last_items(1).send_history().headers["x-foldline-blocked"]
        elif action == "count" and get_api(fork.api).count_path:
            fork.append_items("And then?").count_tokens()
        elif action == "quote" and "x-session-id" in fork.headers:
            fork.history.clear()
            pending_reply = self._next_reply
            self._next_reply = "A title."
            response = fork.send_message(f"Write a title for:\n[User]: {blocked_prompt}\n[Assistant]: No.")
            assert response.text == "A title."
            self._next_reply = pending_reply

    def _check_turn(self, response):
        """The view's prefix is stable, the record reproduces the view, and the record has the original text."""
        assert "x-foldline-blocked" not in response.headers
        view = next(turn for turn in reversed(self._provider.turns) if turn.model != CLASSIFIER_MODEL)
        report = next(report for report in reversed(self.gateway.reports) if report.purpose == "turn")
        if self._previous_view and not report.event:
            assert is_prefix(self._previous_view, view)
        self._previous_view = view

        recorded_view, _ = queries.load_turn(self.gateway.store.get_tenant(), report.turn)
        rendered_body = {name: json.loads(raw) for name, raw in recorded_view.encode_fields().items()}
        assert is_prefix(view, rendered_body)
        assert is_prefix(rendered_body, view)
        recorded_text = extract_text([item.decode() for item in recorded_view.history.items])
        for item in self.agent.history[:-1]:
            if isinstance(item.get("content"), str):
                assert item["content"] in recorded_text


def is_classifier_request_for(request, text):
    """Return whether `request` asks the topic shield's model to judge a message that contains `text`."""
    return request.model == CLASSIFIER_MODEL and text in request.last_item_text.rpartition('"latest"')[2]


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_promises_hold_in_random_conversation(start_gateway, provider, api, seed):
    check_random_conversation(start_gateway, provider, api, seed)


@pytest.mark.parametrize("seed", range(CLOUD_SEED_COUNT))
def test_promises_hold_on_cloud_apis(start_gateway, provider, cloud_api, seed):
    check_random_conversation(start_gateway, provider, cloud_api, seed)


def check_random_conversation(start_gateway, provider, api, seed):
    conversation = RandomConversation(start_gateway, provider, api, seed)
    for _ in range(STEP_COUNT):
        conversation.run_step()
    conversation.restate_short_values()

    for request in provider.requests:
        assert not any(secret in request.text for secret in conversation.secrets)
        assert "ZEBRA" not in request.text
        if not is_classifier_request_for(request, "OKAPI"):
            assert "OKAPI" not in request.text
    assert "ZFL_" not in extract_text(conversation.agent.history)
    database_bytes = conversation.gateway.read_database_bytes()
    assert not any(secret.encode() in database_bytes for secret in conversation.secrets)


def test_each_item_is_scanned_and_stored_once(start_gateway, provider, api):
    scanned_texts = []

    def record_text(text):
        scanned_texts.append(text)
        return []

    gateway = start_gateway()
    gateway.engine._detectors = [record_text]
    gateway.engine.apply_config(gateway.config)
    agent = Agent(api, gateway.url, cache_markers=True)
    turn_count = 12
    for index in range(turn_count):
        provider.enqueue_replies(f"Answer {index}.")
        agent.send_message(f"Question {index}?")
        agent.history = copy.deepcopy(agent.history[-8:])  # a client that keeps only its latest turns

    for index in range(turn_count):
        assert sum(f"Question {index}?" in text for text in scanned_texts) == 1
    with gateway.store.database.open_reader() as connection:
        stored_item_count = connection.scalar(sqlalchemy.select(sqlalchemy.func.count()).select_from(schema.items))
    request_field_count = len(provider.turns[0].body)
    assert stored_item_count <= 2 * turn_count + request_field_count
    assert len(queries.list_conversations(gateway.store.get_tenant())) == 1
