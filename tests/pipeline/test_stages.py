"""The stages of a turn, called directly and without an upstream."""

import json
from contextlib import closing

import pytest

from foldline.config import parse_config
from foldline.engine import HttpRequest, Runtime
from foldline.engine.requests import parse_request
from foldline.engine.turn_stages import load_masked_entries
from foldline.fold.builder import create_digest_fold
from foldline.pipeline.compaction import apply_fold, needs_compaction, plan_compaction
from foldline.pipeline.layout import build_turn_state
from foldline.pipeline.render import render_body
from foldline.pipeline.retry import CompactAndRetry, apply_retry_action, choose_retry
from foldline.store import Store
from foldline.store.turn_writer import save_turn
from foldline.wire.overflow import OverflowDetails
from foldline.wire.registry import match_endpoint
from tests.kit import API_PATHS, build_assistant_message, build_body, generate_secret, generate_text

OVERFLOW_ERROR = json.dumps({"error": {"message": "prompt is too long: 9000 tokens > 5000 maximum"}}).encode()


@pytest.fixture
def store():
    with closing(Store()) as store:
        yield store


def load_batch(runtime, api, items):
    request = HttpRequest(API_PATHS[api], json.dumps(build_body(api, items)).encode())
    return load_masked_entries(runtime, parse_request(runtime, request, match_endpoint("POST", request.path)))


def build_state(runtime, api, items):
    return build_turn_state(load_batch(runtime, api, items), runtime.get_masking_rules(runtime.store.get_tenant()))


def build_long_history(api):
    return [[f"Question {index}?", build_assistant_message(api, generate_text(400, index))] for index in range(10)]


def test_only_new_items_are_masked(store, api):
    runtime = Runtime(parse_config({}), store)
    first_prompt = f"Use {generate_secret()}."
    save_turn(store.get_tenant(), build_state(runtime, api, [first_prompt]))
    batch = load_batch(runtime, api, [first_prompt, build_assistant_message(api, "Done."), "Thanks."])
    assert batch.new_indices == [len(batch.entries) - 2, len(batch.entries) - 1]
    assert not batch.secrets.unsaved


def test_save_returns_new_state_without_pending_writes(store, api):
    secret = generate_secret()
    state = build_state(Runtime(parse_config({}), store), api, [f"Use {secret}."])
    saved = save_turn(store.get_tenant(), state)
    assert list(state.secrets.unsaved["value"].values()) == [secret]
    assert not saved.state.secrets.unsaved
    assert saved.state.position.previous_turn.id == saved.id


def test_fold_leaves_its_input_state_unchanged(store, api):
    runtime = Runtime(parse_config({"fold": {"budget": 3000}}), store)
    state = build_state(runtime, api, [build_long_history(api), "Next."])
    body = render_body(state)
    plan = plan_compaction(state).plan
    fold = create_digest_fold(plan, plan.select_cut_indices()[-1])
    folded = apply_fold(state, fold, runtime.get_masking_rules(store.get_tenant()))
    assert needs_compaction(state)
    assert not needs_compaction(folded)
    assert folded.events == ("fold",)
    assert render_body(state) == body


def test_overflow_error_sets_window_for_retry(store, api):
    state = build_state(Runtime(parse_config({}), store), api, [build_long_history(api), "Next."])
    action = choose_retry(state, 400, OVERFLOW_ERROR)
    assert action == CompactAndRetry(OverflowDetails(window_tokens=5000, input_tokens=9000))
    retry_state = apply_retry_action(state, action)
    assert retry_state.budget.window == 5000
    assert retry_state.budget.calibrate_estimate(state.view.token_count) == 9000
    assert needs_compaction(retry_state)
    assert not needs_compaction(state)


@pytest.mark.parametrize(("enabled", "status", "body"), [(False, 400, OVERFLOW_ERROR), (True, 500, b"{}")])
def test_other_errors_are_not_retried(store, enabled, status, body):
    state = build_state(Runtime(parse_config({"fold": {"enabled": enabled}}), store), "chat", ["Hello."])
    assert choose_retry(state, status, body) is None
